"""Debian's real driver and its DKMS build, through a bootstrap. It runs only as `pytest tests/slow`."""

import json
import subprocess

import pytest

from tests.support.nodes import BIN, Bench
from tests.support.project import PROJECT

pytestmark = pytest.mark.lab


def test_the_real_module_is_built_and_reported_as_not_loaded(boot):
    bench = Bench(boot("bare-real-driver"))
    first_boot = bench.node.boot_id
    command = [BIN / "gpunode", "bootstrap", bench.node.inventory, "-y", "--json"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=3600)
    (report,) = json.loads(done.stdout)["hosts"]
    stages = {stage["name"]: stage for stage in report["stages"]}

    assert stages["driver"]["status"] == "changed", report
    assert bench.sh("dkms status").endswith(": installed")
    version = bench.sh("dpkg-query --show --showformat='${Version}' nvidia-driver").partition("-")[0]
    assert bench.sh("modinfo --field version nvidia-current") == version
    assert {"nvidia-driver", "nvidia-kernel-dkms"} <= set(bench.sh("apt-mark showhold").split())
    assert bench.node.boot_id != first_boot
    assert bench.sh("find /sys/bus/pci/devices -name driver") == "", "nouveau must have let go"

    assert done.returncode != 0 and "driver is not loaded" in json.dumps(stages["reboot"]).lower(), report
    assert "couldn't communicate with the NVIDIA driver" in bench.node.exec("nvidia-smi").stdout
