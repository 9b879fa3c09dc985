"""A toolkit that is not the release that `gpu_toolkit_version` asks for."""

import pytest

from gpunode.rules.rule import Drift
from tests.support.gpus import as_jetson, without_module
from tests.support.hosts import OPERATOR, RUNTIME
from tests.support.software import operator
from tests.support.software.toolkit import DISTRIBUTION, FOUR, debs, released, toolkit

RULE = "toolkit-version-differs"
WANTED = {"toolkit_version": "1.20.0"}
PERMITTED = {**WANTED, "allow": "packages"}


def packaged(host, release="1.19.1", packages=None, **details):
    host.write("/var/lib/dpkg/info/dpkg.list", "")
    return debs(toolkit(host, release), packages or f"{release}-1", **details)


def why_not_checked(host, **settings):
    plan = host.plan(**settings)
    assert RULE not in {finding.rule for finding in plan.findings}
    return " ".join(gap.reason for gap in plan.not_checked if gap.rule == RULE)


def test_the_wanted_release_is_clean_whoever_built_it(host):
    assert why_not_checked(packaged(host)) == ""
    packaged(host, "1.20.0", "1:1.20.0+dfsg-2", maintainer=DISTRIBUTION)
    assert why_not_checked(host, **WANTED) == "" and host.requests == 2, "one request for each plan"


@pytest.mark.parametrize("found", ["1.19.1", "1.21.0", "1.20.0rc1"])
def test_another_release_is_moved_only_with_permission(host, found):
    finding = packaged(host, found.replace("rc", "-rc.")).finding(RULE, **WANTED)
    assert (finding.drift, finding.edits) == (Drift("gpu_toolkit_version", "1.20.0", found), ())
    assert "run `gpunode apply --data gpu_allow=packages`" in finding.blocked_reason
    assert host.plan(**PERMITTED).packages.release == "1.20.0"


def test_a_reload_that_would_take_gpus_needs_its_permission_too(host):
    packaged(host).state["reload_would_cut_off"] = ["docker-1.scope"]
    assert "gpu_allow=packages,disrupt" in host.finding(RULE, **WANTED).blocked_reason


def test_one_package_that_lags_is_drift(host):
    packaged(host, "1.20.0", {**dict.fromkeys(FOUR, "1.20.0-1"), "libnvidia-container1": "1.19.1-1"})
    assert "the package libnvidia-container1 is release 1.19.1" in host.finding(RULE, **WANTED).evidence


def test_no_toolkit_is_drift(host):
    host.write("/var/lib/dpkg/info/dpkg.list", "").path(RUNTIME).unlink()
    finding = host.finding(RULE, **PERMITTED)
    assert finding.drift.found == "none" and finding.edits


@pytest.mark.parametrize(
    "arrange", [as_jetson, lambda host: without_module(host, "dxg", "/usr/lib/wsl/lib/libnvidia-ml.so.1")]
)
def test_wsl_and_a_jetson_get_the_packages_from_an_apply(host, arrange):
    arrange(packaged(host))
    assert host.finding(RULE, **PERMITTED).edits


def from_operator(host):
    host.operator().runs(nvidia=f"{OPERATOR}/nvidia-container-runtime")
    operator.runs_toolkit_pod(host)
    released(host, "1.19.1", f"{OPERATOR}/nvidia-container-runtime.real")


@pytest.mark.parametrize(
    ("arrange", "words"),
    [
        (from_operator, "Set toolkit.version to v1.20.0 in the GPU Operator's Helm values"),
        (lambda host: host.write("/etc/eks/release", ""), "whose EKS image has toolkit 1.20.0"),
        (lambda host: debs(host, "1.20.0-1"), "Reinstall nvidia-container-toolkit-base"),
        (lambda host: host.write("/var/lib/dpkg/status", ""), "Install release 1.20.0 of the NVIDIA"),
    ],
)
def test_no_packages_are_installed_where_that_would_not_end_the_drift(host, arrange, words):
    arrange(packaged(host))
    finding = host.finding(RULE, **PERMITTED)
    assert (finding.edits, finding.blocked_reason) == ((), None) and words in finding.remedy


def test_a_tree_is_compared_by_its_program(tree):
    assert "reports the toolkit's version" in why_not_checked(tree, **WANTED)
    finding = released(tree, "1.19.1").finding(RULE, **PERMITTED)
    assert (finding.drift.found, finding.edits) == ("1.19.1", ())


def test_an_unknown_version_is_neither_a_pass_nor_a_fault(host):
    assert "reports the toolkit's version" in why_not_checked(toolkit(host, ""), **WANTED)
    host.runs().path(RUNTIME).unlink()
    operator.runs_toolkit_pod(host, age=5)
    assert "was not found" in why_not_checked(host, **WANTED)
