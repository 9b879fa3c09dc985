"""Loading the modules and taking that back, while udev and systemd act on each load too."""

import pytest

from tests.support.proofs import fixed

pytestmark = [pytest.mark.lab, pytest.mark.extended]

NOT_LOADED = "kernel-module-not-loaded"
BOTH = ["nvidia", "nvidia_uvm"]


def traces(bench):
    """What is left once udev has done its work."""
    assert bench.sh("udevadm settle --timeout=600; systemctl --failed --no-legend") == ""
    return bench.modules(), bench.devices(), bench.sh("find /etc -name '*gpunode*' ! -name gpunode-lab")


def test_a_load_is_rolled_back_applied_and_reverted(boot):
    bench = boot()
    bench.sh("rmmod nvidia_uvm nvidia; rm /dev/nvidia*")
    assert "couldn't communicate with the NVIDIA driver" in bench.node.gpu_pod().stdout

    # /dev/null has that major, so the second module fails after the first has loaded.
    bench.write("/etc/modprobe.d/site.conf", "options nvidia-uvm major=1\n")
    _, report = bench.gpunode("apply", "-y", fix=[NOT_LOADED])
    assert report["outcome"] == "rolled-back" and "Device or resource busy" in report["message"], report
    assert "someone has unloaded it" in report["findings"][0]["evidence"]
    assert traces(bench) == ([], {}, "")
    bench.sh("rm /etc/modprobe.d/site.conf")

    code, report = bench.gpunode("apply", "-y", fix=[NOT_LOADED])
    assert (code, fixed(report)) == (0, {NOT_LOADED}), report
    assert bench.modules() == BOTH and bench.lists_gpus()

    bench.sh("systemd-run --unit=job --service-type=exec -p StandardInput=file:/dev/nvidia0 sleep infinity")
    _, report = bench.gpunode("revert", "--dry-run")
    assert "is in use, so it stays loaded" in " ".join(report["notices"]), report
    bench.sh("systemctl stop job")

    code, report = bench.gpunode("revert", "-y")
    assert code == 0, report
    assert traces(bench) == ([], {}, "")
