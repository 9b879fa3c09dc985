"""The node with its own kernel. CI runs the first test, as its only one that boots a kernel."""

import pytest

from lab.commands import wait_until
from lab.vm.system import first_kernel
from tests.support.nodes import rules

pytestmark = pytest.mark.lab


def test_a_pod_gets_its_gpus_from_a_real_kernel(boot):
    bench = boot()
    assert bench.sh("uname -r") == first_kernel()
    assert bench.sh("dkms status").endswith(": installed")
    assert (bench.modules(), bench.card_owners()) == (["nvidia", "nvidia_uvm"], ["nvidia", "nvidia"])
    assert bench.lists_gpus()
    denied = bench.node.exec("systemd-run", "-qP", "-pDevicePolicy=closed", "nvidia-smi", "-L")
    assert denied.stdout == "Failed to initialize NVML: Unknown Error\n"

    _, report = bench.gpunode("doctor")
    assert (rules(report), rules(report, "warning")) == ([], ["dev-char-symlinks-missing"])


@pytest.mark.extended
def test_a_power_cut_loses_only_what_was_not_synced_and_a_reboot_loses_nothing(boot):
    bench = boot()
    node = bench.node
    # The kernel would write the second file out by itself after half a minute.
    bench.sh("sysctl vm.dirty_writeback_centisecs=0; echo kept >/srv/synced; sync; echo lost >/srv/unsynced")
    node.cut_power()
    assert node.exec("cat", "/srv/synced", "/srv/unsynced").stdout == "kept\n"

    before = node.boot_id
    node.exec("sh", "-c", "echo kept >/srv/unsynced; reboot")
    assert wait_until(lambda: node.boot_id not in ("", before), bench.seconds)
    assert bench.sh("cat /srv/unsynced /sys/class/dmi/id/product_uuid").split() == ["kept", node.system_uuid]
