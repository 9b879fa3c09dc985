"""A second Debian kernel that comes without its headers, so that real DKMS skips it."""

import re

import pytest

from lab.vm.packages import newer_kernel
from tests.support.nodes import rules

pytestmark = [pytest.mark.lab, pytest.mark.extended]

NOT_LOADED = "kernel-module-not-loaded"


def test_doctor_warns_before_the_reboot_and_its_steps_bring_the_gpus_back(boot):
    bench = boot("vm-newer-kernel")
    (newer,) = (folder.name for folder in newer_kernel().glob("hardware/usr/lib/modules/*"))
    bench.sh(f"apt-get update; apt-get install -y linux-image-{newer}")
    assert bench.lists_gpus()
    warning = bench.finding(NOT_LOADED)
    assert warning["severity"] == "warning" and newer in warning["evidence"]

    bench.node.reboot()
    assert (bench.sh("uname -r"), bench.modules()) == (newer, [])
    assert not bench.lists_gpus()
    error = bench.finding(NOT_LOADED)
    assert error["severity"] == "error" and "headers are not installed" in error["evidence"]
    steps = re.findall(r"`(.*?)`", error["remedy"])
    assert steps == [f"apt-get install linux-headers-{newer}", f"dkms autoinstall -k {newer}"]
    assert re.findall(r"`(.*?)`", warning["remedy"]) == steps

    for step in steps:
        bench.node.exec(*step.split(), input="y\n", check=True)
    code, report = bench.gpunode("apply", "-y")
    assert (code, rules(report)) == (0, []), report
    assert bench.modules() == ["nvidia", "nvidia_uvm"] and bench.lists_gpus()
