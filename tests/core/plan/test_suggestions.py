"""What a message tells the user to set."""

import re

import pytest

from gpunode.errors import SettingsError
from gpunode.fleet.session import settings_from
from gpunode.plan import suggestions
from gpunode.rules.rule import Finding


def made_whole(host, findings, **settings):
    plan = host.session("a", **settings).plan()
    plan.findings = [Finding("rule", severity, "", "", blocked_reason=text) for severity, text in findings]
    suggestions.make_whole(plan)
    return [re.findall(r"gpu_\w+=[\w,-]+", finding.blocked_reason) for finding in plan.findings]


def test_every_finding_suggests_the_same_gpu_allow_with_what_is_allowed_already(host):
    findings = [("error", "Set gpu_allow=disrupt."), ("warning", "Set gpu_allow=packages, and run again.")]
    found = made_whole(host, findings, allow="reboot")
    assert [texts[0].rstrip(",") for texts in found] == ["gpu_allow=reboot,packages,disrupt"] * 2


def test_gpu_fix_keeps_what_is_set_and_gains_what_the_errors_need(host):
    findings = [("error", "gpu_fix=a"), ("error", "gpu_fix=b"), ("advice", "gpu_fix=c")]
    assert made_whole(host, findings, fix="no-cgroups-wrong") == [
        ["gpu_fix=no-cgroups-wrong,a,b"],
        ["gpu_fix=no-cgroups-wrong,a,b"],
        ["gpu_fix=no-cgroups-wrong,a,b,c"],
    ]


@pytest.mark.parametrize(
    "data", [{"gpu_containerd_snippet": "x"}, {"gpu_mode": "x"}, {"gpu_x": 1}, {"gpu_fix": "everything"}]
)
def test_nothing_far_off_is_suggested(data):
    with pytest.raises(SettingsError, match=r"unknown (setting|rule) \S+$"):
        settings_from(data)
