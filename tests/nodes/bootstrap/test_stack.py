"""The toolkit's and the runtime's stages with real apt, on a distribution that gpunode does not know."""

from dataclasses import replace

import pytest

from lab.packages import apt, catalogue, serving, signing
from tests.support.proofs import fixed
from tests.support.software.toolkit import FOUR

pytestmark = [pytest.mark.lab, pytest.mark.extended]

MINT = 'ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_ID="22.1"\n'
PURGE = f"apt-get -y --allow-change-held-packages purge {' '.join(FOUR)}; rm /etc/apt/*/gpunode-toolkit.*"
CONTAINERD = {"runtime_repo": None, "runtime_version": None}


def test_a_derivative_with_a_driver_gets_the_toolkit_and_its_own_containerd(boot, tmp_path):
    own = replace(catalogue.containerd("0mint1"), name="containerd")
    apt.publish(tmp_path / "own", [own], signing.key())
    bench = boot("bare", binds={tmp_path / "own": f"{serving.FOLDER}/own"})
    code, report = bench.gpunode("bootstrap", "-y", **CONTAINERD | {"install_runtime": None})
    assert code == 0, report

    # The lab's containerd.io is an old one.
    code, report = bench.gpunode("bootstrap", "-y", runtime_version=None)
    (blocker,) = report["stages"][4]["blockers"]
    assert code == 2 and "CVE-" in blocker["evidence"], report
    assert f"gpu_runtime_version={catalogue.containerd_version()}" in blocker["remedy"]

    bench.sh(f"{PURGE} /etc/apt/*/gpunode-runtime.* /etc/gpunode/driver /etc/os-release")
    bench.write("/etc/os-release", MINT)
    bench.write("/etc/apt/sources.list.d/own.list", f"deb [signed-by={serving.KEY}] {serving.URL}/own /\n")
    bench.sh("apt-get update")
    code, report = bench.gpunode("bootstrap", "-y", **CONTAINERD)
    assert code == 0 and bench.lists_gpus(), report
    assert "is not held" in " ".join(report["stages"][4]["notices"])
    held = set(bench.sh("apt-mark showhold").split())
    assert held >= set(FOUR) and "containerd" not in held

    before = bench.state(), bench.node.downloads()
    assert bench.gpunode("bootstrap", "-y", **CONTAINERD)[0] == 0
    assert (bench.state(), bench.node.downloads()) == before

    bench.sh(PURGE)
    code, report = bench.gpunode("apply", "-y", allow="packages")
    assert code == 0 and "toolkit-not-installed" in fixed(report) and bench.lists_gpus(), report
