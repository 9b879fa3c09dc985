"""Device nodes and their links on a real devtmpfs, which real udev and systemd fill again."""

import pytest

from lab.commands import wait_until
from tests.support.proofs import fixed

pytestmark = [pytest.mark.lab, pytest.mark.extended]

NODES = ("/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")


def expected(uvm_major):
    numbers = ("195:255", "195:0", "195:1", f"{uvm_major}:0", f"{uvm_major}:1")
    links = (f"/dev/char/{number}" for number in numbers)
    return dict(zip((*NODES, *links), numbers * 2, strict=True))


def test_nodes_and_links_come_back_after_a_reboot_and_follow_the_major(boot, tmp_path):
    # As after NVIDIA's .run installer: udev loads the module, and nothing makes its nodes.
    (tmp_path / "usr/lib/udev/rules.d").mkdir(parents=True)
    (tmp_path / "usr/lib/udev/rules.d/71-nvidia.rules").touch()
    bench = boot(overlay=tmp_path)
    assert (bench.modules(), bench.devices()) == (["nvidia"], {})
    assert "lstat /dev/nvidiactl: no such file" in bench.node.pod("true", devices=NODES).stderr

    code, report = bench.gpunode("apply", "-y")
    assert code == 0, report
    assert fixed(report) == {"device-nodes-missing", "uvm-device-nodes-missing", "dev-char-symlinks-missing"}
    assert bench.lists_gpus()

    bench.write("/etc/modprobe.d/site.conf", "options nvidia-uvm major=400\n")
    bench.node.reboot()
    assert bench.devices() == expected(400)
    assert bench.node.pod("true", devices=NODES).returncode == 0 and bench.lists_gpus()
    code, report = bench.gpunode("plan")
    assert (code, report["findings"]) == (0, []), report

    bench.sh("rmmod nvidia_uvm; modprobe nvidia-uvm major=401")
    assert wait_until(lambda: bench.devices() == expected(401), bench.seconds), bench.devices()
