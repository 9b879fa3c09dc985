"""The founding case: on k3s with the Operator's toolkit, a pod has its devices and no driver files."""

import pytest

from tests.support.extended import extended
from tests.support.founding import User, nvidia_binaries
from tests.support.nodes import VERIFIED

pytestmark = pytest.mark.lab

SYMPTOM = '"nvidia-smi": executable file not found'
RUNTIME = "/usr/local/nvidia/toolkit/nvidia-container-runtime"
HANDLERS = {"nvidia": RUNTIME, "nvidia-cdi": RUNTIME + ".cdi"}


@pytest.mark.parametrize("scenario", ["operator-missing-mounts", extended("operator-missing-mounts-new")])
def test_the_output_leads_from_the_symptom_to_the_fix(boot, tmp_path, scenario):
    bench = boot(scenario)
    user, bystander = User(bench.node, tmp_path), bench.node.start_pod("sleep", "600")
    assert SYMPTOM in bench.node.gpu_pod().stderr
    pids = bench.engine_pids()

    first = user.deploy()
    assert (first.code, bench.engine_pids()) == (1, pids)
    assert '"nvidia" runtime cannot start' not in first.text

    # A restart gives no pod a handler, so the failure still counts after one.
    bench.sh("systemctl restart k3s")
    finding = user.type(["gpunode", "doctor", "TARGET"]).finding("nvidia-not-default-runtime")
    assert finding.code == 2 and "Pods that name no RuntimeClass run under runc" in finding.text

    fixed = user.deploy(**first.finding("nvidia-not-default-runtime").settings())
    assert fixed.code == 0 and VERIFIED in fixed.text
    assert bench.lists_gpus() and bench.is_running(bystander)
    assert nvidia_binaries(bench) == HANDLERS

    repaired = bench.state()
    again = user.deploy()
    assert (again.code, bench.state()) == (0, repaired) and "error:" not in again.text

    bench.node.upgrade_k3s()
    assert nvidia_binaries(bench) == HANDLERS and bench.lists_gpus()
