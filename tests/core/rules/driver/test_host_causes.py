"""A cause on the host is named where it can be measured, and called unknown where it cannot."""

from types import SimpleNamespace

import pytest

from gpunode.onhost.gpu import cards, kernel_modules
from gpunode.onhost.system.tree import Tree
from tests.support.gpus import kernel_says, sound
from tests.support.hosts import CLI, RUNTIME
from tests.support.kernels import NEWER, KernelHost
from tests.support.software import toolkit
from tests.support.software.docker import WITH_NVIDIA, docker

MODULE, FABRIC, TOOLKIT = "kernel-module-not-loaded", "fabric-manager-not-running", "toolkit-not-installed"
ADAPTER = "/sys/bus/pci/devices/0000:05:00.0"


@pytest.fixture
def linux(tmp_path):
    return KernelHost(tmp_path / "host")


@pytest.fixture
def with_docker(host):
    docker(host, WITH_NVIDIA, nvidia=RUNTIME).program(toolkit.HOOK).program("/sbin/ldconfig")
    return toolkit.released(host, "1.20.0")


def test_the_hook_needs_nvidia_container_cli(with_docker):
    host = with_docker
    assert TOOLKIT not in host.rules()
    host.path(CLI).unlink()
    found = host.finding(TOOLKIT)
    assert (found.severity, found.breaks) == (
        "warning",
        "No GPU container starts through `docker run --gpus`.",
    )
    assert toolkit.configured(host, mode="legacy").finding(TOOLKIT).severity == "error"
    host.program("/opt/tools/nvidia-container-cli")
    assert TOOLKIT in host.rules()
    host.write(toolkit.TOOLKIT_CONFIG, 'nvidia-container-cli.path = "/opt/tools/nvidia-container-cli"\n')
    assert TOOLKIT not in host.rules()


def test_nvidia_container_cli_is_not_missed_where_no_hook_runs(host):
    toolkit.toolkit(host).path(CLI).unlink()
    assert TOOLKIT not in host.rules()


@pytest.mark.parametrize(
    ("error", "step"),
    [
        ("mkdir /var/lib/docker/gpunode-1: no space left on device", "try a container with no GPU"),
        (
            "nvidia-container-cli: ldcache error: process /sbin/ldconfig terminated with signal 9",
            "set `debug`",
        ),
        ('could not select device driver "" with capabilities: [[gpu]]', "before Docker last started"),
        ("failed to inject CDI devices", "`mode`"),
    ],
)
def test_the_step_for_a_failed_test_container_follows_its_error(with_docker, error, step):
    check = {"unit": "docker.service", "handler": "runc", "is_default": True, "by": "gpus", "error": error}
    with_docker.state["containers"] = [check]
    remedy = with_docker.finding("container-without-gpu").remedy
    assert step in remedy and "the cause is unknown" in remedy


def test_what_an_nvlink_5_board_lacks_is_measured_only_while_its_gpus_wait(tree, monkeypatch):
    monkeypatch.setattr(cards, "run", lambda *_, **__: SimpleNamespace(output=""))

    def lacks(state):
        return cards.fabric(Tree(str(tree.root)), [{"health": {"fabric": {"state": state}}}])["lacks"]

    tree.write(f"{ADAPTER}/vendor", "0x15b3\n").write(f"{ADAPTER}/class", "0x020700\n")
    assert not lacks(2)  # As on a rack's tray, whose switches are elsewhere.
    tree.write(f"{ADAPTER}/vpd", b"\x82\x10SMDL=SW_MNG\xff").write("/sys/module/mlx5_ib/refcnt", "0\n")
    assert (lacks(2), lacks(3)) == (["ib_umad", "nvlsm"], [])
    tree.write("/sys/module/ib_umad/refcnt", "0\n").program(cards.NVLSM_PATH)
    assert not lacks(2)


@pytest.mark.parametrize(
    ("lack", "step"), [("ib_umad", "modprobe -a ib_umad"), ("nvlsm", "Install the nvlsm")]
)
def test_an_nvlink_5_board_is_told_what_it_lacks_and_nothing_is_started(host, lack, step):
    sound(host)["fabric"] = {"state": 2, "status": 0}
    host.driver["nvml"]["cuda"] = {"code": 802}
    host.driver["fabric"].update(manager_version="550.1", lacks=[lack])
    found = host.finding(FABRIC)
    assert lack in found.evidence and step in found.remedy and not found.edits


def test_an_sxid_that_is_always_fatal_needs_no_word_for_it(host):
    sound(host)
    kernel_says(host, "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 23001, Data {0x1, 0x2}")
    assert host.finding("gpu-hardware-fault").severity == "error"


def test_a_signed_module_is_not_called_unblocked_when_its_key_may_be_unknown(linux):
    assert "nothing seems to block it" in linux.unloaded().finding(MODULE).evidence
    linux.write(kernel_modules.SECURE_BOOT, "\x06\0\0\0\x01")
    found = linux.write("/sys/kernel/security/lockdown", "none [integrity] confidentiality\n").finding(MODULE)
    assert "cannot tell" in found.evidence and "mokutil --import" in found.remedy


def test_a_newer_kernel_without_the_module_is_named_before_the_reboot(linux):
    assert not linux.built(NEWER, names=()).rules()  # What a removed kernel leaves.
    found = linux.write(f"/boot/vmlinuz-{NEWER}", "").finding(MODULE)
    assert found.severity == "warning" and f"module package for {NEWER}" in found.remedy
    found = linux.write("/var/lib/dkms/nvidia/550.1/source/dkms.conf", "").finding(MODULE)
    assert "headers are not installed" in found.evidence and f"linux-headers-{NEWER}" in found.remedy
    found = linux.write(f"/lib/modules/{NEWER}/build/Makefile", "").finding(MODULE)
    assert found.remedy.startswith(f"Run `dkms autoinstall -k {NEWER}`.")
    found = linux.write("/var/lib/dkms/nvidia/550.1/build/make.log", "error\n").finding(MODULE)
    assert NEWER in found.evidence and "make.log" in found.remedy
    assert not linux.built(NEWER).rules()


def test_an_older_kernel_without_the_module_does_not_matter(linux):
    assert not linux.built("2.6.32-1", names=()).write("/boot/vmlinuz-2.6.32-1", "").rules()


def test_gpus_that_a_cgroup_denies_are_not_to_be_counted_out(host):
    sound(host)
    host.driver["nvml"]["gpus"] = []
    for card in host.driver["cards"]:
        card["is_denied"] = True
    assert "DeviceAllow" in host.finding("gpu-count-mismatch").remedy
