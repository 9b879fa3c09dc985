"""nouveau, which udev loads from the initramfs, and a bootstrap that real DKMS builds the driver for."""

import pytest

from tests.support.nodes import run

pytestmark = [pytest.mark.lab, pytest.mark.extended]

BAN = "/etc/modprobe.d/gpunode-driver.conf"


def test_a_bootstrap_takes_the_cards_from_nouveau(boot):
    bench = boot("vm-bare")
    assert (bench.modules(), bench.card_owners()) == (["nouveau"], ["nouveau", "nouveau"])
    assert not bench.lists_gpus()

    # The usual mistake: a ban that the initramfs does not have.
    bench.write("/etc/modprobe.d/site.conf", "blacklist nouveau\n")
    bench.node.reboot()
    assert bench.card_owners() == ["nouveau", "nouveau"]
    assert "most likely by an older initramfs" in bench.finding("kernel-module-not-loaded")["evidence"]
    bench.sh("rm /etc/modprobe.d/site.conf")

    before = bench.node.boot_id
    done = run("gpunode", "bootstrap", bench.node.inventory, "-y", seconds=bench.seconds)
    assert done.returncode == 0, done.stdout + done.stderr
    assert bench.node.boot_id != before
    assert BAN.lstrip("/") in bench.sh("lsinitramfs /initrd.img").split()
    assert bench.sh("dkms status").endswith(": installed")
    assert (bench.modules(), bench.card_owners()) == (["nvidia", "nvidia_uvm"], ["nvidia", "nvidia"])
    assert bench.lists_gpus()

    code, again = bench.gpunode("bootstrap", "-y")
    assert (code, again["status"]) == (0, "healthy"), again
