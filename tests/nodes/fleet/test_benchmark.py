"""One pass of the benchmark's contenders, and its checks of them. No time is judged."""

import pytest

from benchmarks import nodes, trials
from benchmarks.contenders import CONTENDERS
from benchmarks.errors import BenchmarkError
from benchmarks.inventories import reach

pytestmark = pytest.mark.lab


@pytest.mark.extended
def test_each_contender_does_its_job_and_one_that_does_not_is_caught():
    with nodes.booted(1, prefix="t-bench", gpus=8) as fleet, reach(fleet, latency_ms=2, gpus=8) as hosts:
        with pytest.raises(BenchmarkError, match="does not see 8 GPUs"):
            nodes.require_working(fleet, 8)

        assert trials.repair("gpunode", hosts).commands_per_host <= 4
        sample = trials.converged("gpunode", hosts)
        assert sample.commands_per_host == 1 and sample.cpu_seconds > 0 and sample.peak_megabytes > 20
        assert trials.converged("ssh", hosts).commands_per_host == 1
        assert trials.converged("pyinfra-exec", hosts).commands_per_host == 1
        with pytest.raises(BenchmarkError, match="did not report a broken NVML"):
            trials.require_nvml_check("ssh", hosts)
        with pytest.raises(BenchmarkError, match="/etc/hosts"), nodes.unchanged(fleet):
            fleet[0].exec("touch", "/etc/hosts", check=True)

        trials.repair("pyinfra", hosts)
        assert trials.converged("pyinfra", hosts).commands_per_host > 3
        # The playbook is the same under both, so each runs it once.
        assert trials.repair("mitogen", hosts).commands_per_host == 1
        assert trials.converged("ansible", hosts).commands_per_host > 3
    assert len(CONTENDERS) == 6, "a new contender needs a run here"
