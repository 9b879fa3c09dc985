"""A driver that is not the one that the settings ask for, and the step that ends that."""

import re
import shutil

import pytest

from gpunode.plan.bootstrap import permission
from gpunode.plan.bootstrap import plan as bootstrap_plan
from gpunode.rules.rule import Drift
from tests.support.bare import NEW, OLD, T4, BareHost
from tests.support.gpus import as_jetson, without_module
from tests.support.hosts import RUNTIME
from tests.support.software import operator
from tests.support.software.toolkit import debs, released

RULE = "driver-version-differs"
UNINSTALLER = "/usr/bin/nvidia-uninstall"


@pytest.fixture
def bare(tmp_path):
    """With no kubelet and no workload."""
    host = BareHost(tmp_path / "host")
    host.path("/etc/systemd/system/k3s.service").unlink()
    return host


def running(host):
    assert host.bootstrap(driver_version=OLD) == []
    return host


def step(host, **settings):
    return host.finding(RULE, **settings).remedy


def why_not_checked(host, **settings):
    plan = host.plan(**settings)
    assert RULE not in {finding.rule for finding in plan.findings}
    return " ".join(gap.reason for gap in plan.not_checked if gap.rule == RULE)


@pytest.mark.parametrize("wanted", [None, 580, "r580", "580.95", "580.95.5", "580.95.05"])
def test_a_branch_covers_its_releases(bare, wanted):
    assert why_not_checked(bare.has_driver("580.95.05").load(), driver_version=wanted) == ""


@pytest.mark.parametrize("wanted", ["570", "590", "580.9", "580.126.09", "580.95.06"])
def test_any_other_version_is_drift_that_no_apply_changes(bare, wanted):
    bare.has_driver("580.95.05").load()
    finding = bare.finding(RULE, driver_version=wanted, allow="packages,disrupt,reboot")
    assert (finding.severity, finding.edits) == ("warning", ())
    assert finding.drift == Drift("gpu_driver_version", wanted, "580.95.05")
    assert finding.evidence == f"gpu_driver_version is {wanted}, but the host runs driver 580.95.05."


def test_a_driver_that_is_installed_counts_only_once_it_is_loaded(bare):
    running(bare).has_driver(NEW).program(UNINSTALLER)
    waiting = bare.finding(RULE, driver_version=580)
    assert waiting.drift.found == OLD and "its module is not loaded yet" in waiting.evidence
    assert waiting.remedy.startswith("To finish its set-up, run `gpunode bootstrap --data gpu_allow=reboot`")
    assert bare.finding(RULE, driver_version=570).drift.found == NEW, "the next boot would bring it"
    assert why_not_checked(bare.load(), driver_version=580) == ""


def test_the_right_driver_that_does_not_load_is_another_rules_error(bare):
    bare.has_driver(NEW)
    assert RULE in bare.finding("kernel-module-not-loaded", driver_version=580).explains
    assert bare.finding(RULE, driver_version=570).drift.found == NEW


def test_no_driver_is_drift(bare):
    assert bare.finding(RULE, driver_version=580).drift.found == "none"


def test_an_images_builder_needs_the_driver_only_installed(bare):
    shutil.rmtree(bare.path("/sys/bus/pci"))
    bare.driver["pci_gpus"], image = [], {"image_gpus": "T4"}
    assert "`gpunode bootstrap`" in step(bare, driver_version=580, **image)
    assert why_not_checked(bare.has_driver(NEW), driver_version=580, **image) == ""
    assert bare.finding(RULE, driver_version=570, **image).drift.found == NEW


def test_the_kind_of_module_is_compared_once_one_is_loaded(bare):
    assert "open or the proprietary" in why_not_checked(bare, driver_modules="open")
    assert why_not_checked(running(bare), driver_modules="open") == ""
    found = bare.finding(RULE, driver_modules="proprietary")
    assert found.drift == Drift("gpu_driver_modules", "proprietary", "open")
    assert bare.bootstrap(driver_modules="proprietary") == []
    assert why_not_checked(bare, driver_modules="proprietary") == ""


def test_a_version_that_cannot_be_read_is_neither_a_pass_nor_a_fault(bare, tree):
    assert "not a running host" in why_not_checked(tree, driver_version=580)
    assert why_not_checked(tree) == ""
    running(bare).driver.update(module_version="", library="/usr/lib64/libnvidia-ml.so.1")
    assert "does not report its version" in why_not_checked(bare, driver_version=580)
    operator.has_pod(bare, "driver")
    operator.lacks_driver(bare)
    assert "driver container has not loaded" in why_not_checked(bare, driver_version=580)


def refusals(host, **settings):
    """What a bootstrap would not be permitted, at any of its steps."""
    found = []
    for _ in range(10):
        node = host.node(**settings)
        stage = next((stage for stage in bootstrap_plan.stages(node)[:3] if stage.actions), None)
        if stage is None:
            return list(filter(None, found))
        found.append(permission.refusal(node, stage, False))
        assert host.bootstrap(steps=len(stage.actions), **settings) == []
    raise AssertionError(f"the bootstrap does not end: {stage}")


HOSTS = {
    "no driver": (lambda host: host, ""),
    "nouveau": (lambda host: host.gpu(T4, "nouveau"), "reboot"),
    "idle": (running, "reboot"),
    "busy": (lambda host: running(host).pod("job"), "disrupt,reboot"),
    "reload": (lambda host: host.state.update(reload_would_cut_off=["docker-1.scope"]), "disrupt"),
}


@pytest.mark.parametrize("name", HOSTS)
def test_the_command_has_the_permissions_that_the_bootstrap_needs_and_no_others(tmp_path, name):
    def make(directory):
        host = BareHost(tmp_path / directory)
        host.path("/etc/systemd/system/k3s.service").unlink()
        HOSTS[name][0](host)
        return host

    host = make("host")
    (allow,) = re.findall(r"`gpunode bootstrap(?: --data gpu_allow=(\S+))?`", step(host, driver_version=580))
    assert allow == HOSTS[name][1]
    needed = allow.split(",") if allow else []
    assert refusals(host, driver_version=580, allow=needed) == []
    assert why_not_checked(host, driver_version=580) == ""
    for lacking in needed:
        assert refusals(make(lacking), driver_version=580, allow=[one for one in needed if one != lacking])


def test_a_kubelets_host_also_needs_a_way_to_drain(host):
    host.k3s().write("/var/lib/dpkg/info/dpkg.list", "")
    command = "`gpunode bootstrap --data gpu_allow=disrupt,reboot"
    assert f"{command} --data gpu_kubeconfig=FILE`" in step(host, driver_version=580)
    assert f"{command}`. That reboots" in step(host, driver_version=580, drain=False)


def test_the_command_keeps_the_permissions_that_are_set_and_takes_none_from_other_fixes(host):
    debs(released(host.containerd().runs(nvidia=RUNTIME), "1.17.4"), "1.17.4-1")
    host.write("/var/lib/dpkg/info/dpkg.list", "")
    assert "gpu_allow=packages" in host.finding("toolkit-vulnerable").blocked_reason
    assert "gpu_allow=disrupt,reboot`" in step(host, driver_version=580)
    assert "gpu_allow=packages,disrupt,reboot`" in step(host, driver_version=580, allow="packages")


def test_a_runfile_driver_is_removed_first(bare):
    remedy = step(running(bare).program(UNINSTALLER), driver_version=580)
    assert f"run `{UNINSTALLER}`, and then run `gpunode bootstrap" in remedy


@pytest.mark.parametrize(
    ("system", "is_known"),
    [
        ("linuxmint 22", False),
        ("fedora 42", False),
        ("ubuntu 20.04", False),
        ("debian ", False),
        ("rocky 9.6", True),
    ],
)
def test_a_bootstrap_is_suggested_only_where_it_installs_a_driver(tmp_path, system, is_known):
    host = BareHost(tmp_path, *system.split(" ")).has_driver(OLD).load()
    assert ("gpunode bootstrap" in step(host, driver_version=580)) == is_known
    assert ("this system's own tools" in step(host, driver_version=580)) != is_known


def as_vgpu(host):
    host.driver["nvml"]["gpus"][0]["health"] = {"is_vgpu": True}


def from_container(host):
    host.driver.update(roots=["/run/nvidia/driver"], library="/run/nvidia/driver/libnvidia-ml.so.550.1")


@pytest.mark.parametrize(
    ("arrange", "words"),
    [
        (lambda host: operator.has_pod(host, "driver"), "driver.version to a release of 580 in the GPU"),
        (from_container, "Run a driver container that has driver 580"),
        (lambda host: host.write("/etc/eks/release", ""), "whose EKS image has driver 580"),
        (lambda host: host.program("/home/kubernetes/bin/kubelet"), "gpu-driver-version"),
        (lambda host: without_module(host, "dxg", "/usr/lib/wsl/lib/libnvidia-ml.so.1"), "on Windows"),
        (as_jetson, "a release of JetPack"),
        (as_vgpu, "vGPU guest"),
        (lambda host: host.path("/var/lib/dpkg/info/dpkg.list").unlink(), "this system's own tools"),
    ],
)
def test_a_driver_that_another_provides_is_not_sent_to_a_bootstrap(host, arrange, words):
    host.write("/var/lib/dpkg/info/dpkg.list", "")
    assert "gpunode bootstrap" in step(host, driver_version=580)
    arrange(host)
    remedy = step(host, driver_version=580)
    assert words in remedy and "bootstrap" not in remedy
    assert why_not_checked(host, driver_version=550) == ""
