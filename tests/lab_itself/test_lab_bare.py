"""A bare node must not forgive a step that is left out. A bootstrap that passes cannot show that."""

import pytest

from lab.packages import serving

pytestmark = pytest.mark.lab

CAP_SYS_MODULE = 16
DRIVER = "{libnvidia-ml1,nvidia-kernel-common,nvidia-kernel-open-dkms,nvidia-driver-cuda}"


def test_the_driver_loads_only_after_each_step_and_stays_until_a_reboot(boot):
    node = boot("bare")

    def sh(script):
        return node.exec("bash", "-ec", script, check=True).stdout

    def install(*patterns):
        sh(f"cd {serving.FOLDER}/packages; dpkg --install {' '.join(patterns)}")

    assert "no engine" in node.gpu_pod().stderr
    install("distribution/*.deb", f"cuda/*/*/{DRIVER}_570*")
    sh("echo blacklist nouveau >/etc/modprobe.d/off.conf")
    node.reboot()
    sh("update-initramfs -u")
    assert sh("readlink /sys/bus/pci/devices/*/driver").count("nouveau") == 2
    assert "No such device" in node.exec("modprobe", "nvidia").stderr
    node.reboot()
    assert sh("nvidia-smi -L").count("UUID") == 2

    install(f"cuda/*/*/{DRIVER}_580*")
    assert sh("cat /sys/module/nvidia/version") == "570.195.03\n"
    assert "version mismatch" in node.exec("nvidia-smi").stdout

    capabilities = sh("awk '/^CapBnd/ {print $2}' /proc/1/status /proc/self/status").split()
    assert [int(mask, 16) >> CAP_SYS_MODULE & 1 for mask in capabilities] == [0, 0]
