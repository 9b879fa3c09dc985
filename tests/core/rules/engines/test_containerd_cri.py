"""Turning CRI on in a running containerd."""

import pytest

from gpunode.plan import request
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME

CRI_OFF, UNIT = "cri-plugin-disabled", "containerd.service"
KUBELET = "/etc/systemd/system/kubelet.service"


@pytest.fixture
def off(host):
    host.containerd('disabled_plugins = ["cri"]\n').write(KUBELET, "[Service]\nExecStart=/usr/bin/kubelet\n")
    host.live = {"error": "its CRI plugin is off"}
    return host


def test_one_restart_brings_cri_and_the_handler_on_request(off):
    assert off.plan().is_empty and f"gpu_fix={CRI_OFF}" in off.finding(CRI_OFF).blocked_reason
    plan = off.plan(fix=CRI_OFF)
    assert [finding.rule for finding in plan.findings if not finding.edits] == []
    assert "disabled_plugins = []" in plan.files[CONTAINERD_CONFIG].after
    assert "cgroupfs" in " ".join(plan.notices)
    (restart,) = request.for_change(plan)["plan"]["restarts"]
    assert (restart["handlers"], restart["as_before"]) == ({"nvidia": RUNTIME}, {"without_cri": True})
    assert not restart.get("without_cri")


def test_dockers_containerd_beside_k3s_is_left_alone_even_on_request(off):
    off.path(KUBELET).unlink()
    plan = off.k3s().plan(fix=CRI_OFF)
    assert CONTAINERD_CONFIG not in plan.files and UNIT not in plan.restarts
    assert "gpu_runtimes=containerd" in off.finding(CRI_OFF, fix=CRI_OFF).blocked_reason


def test_a_restart_that_takes_docker_along_needs_permission(off):
    off.unit_state["restarts_with_it"] = ["docker.service"]
    assert off.plan(fix=CRI_OFF).is_empty
    assert "gpu_allow=disrupt" in off.finding(CRI_OFF, fix=CRI_OFF).blocked_reason
    assert UNIT in off.plan(fix=CRI_OFF, allow="disrupt", drain=False).restarts


def test_no_restart_is_made_whose_rollback_would_turn_cri_off_under_running_pods(off):
    off.runs().pod("web")
    settings = {"fix": CRI_OFF, "allow": "disrupt", "drain": False}
    assert "a rollback would" in (off.finding("runtime-not-registered", **settings).blocked_reason or "")
    plan = off.write_plan(**settings)
    assert (list(plan.files), plan.restarts) == ([CONTAINERD_CONFIG], {})
    assert UNIT in off.plan(**settings).restarts


def test_a_file_that_was_replaced_under_running_pods_is_fixed_without_a_restart(off):
    off.runs(nvidia=RUNTIME).pod("web")
    finding = off.finding(CRI_OFF)
    assert finding.severity == "error" and "next start" in finding.evidence
    plan = off.plan(fix=CRI_OFF)
    assert (list(plan.files), plan.restarts) == ([CONTAINERD_CONFIG], {})
