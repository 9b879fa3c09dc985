"""k0s and MicroK8s, beyond what every runtime must pass."""

import pytest

from tests.support.distributions import DROP_INS, OURS, STOCK, TEMPLATE
from tests.support.hosts import V3

pytestmark = pytest.mark.lab

# For as long as gpunode's drop-in is there, so is one that the CRI plugin cannot start with.
SPOILER = f"""
until [ -e {OURS} ]; do sleep 0.1; done
printf '[{V3}.containerd]\\ndefault_runtime_name = "undeclared"\\n' >{DROP_INS}/spoiler.toml
while [ -e {OURS} ]; do sleep 0.1; done
rm {DROP_INS}/spoiler.toml
"""


def test_k0s_loads_a_rollback_by_itself(boot):
    bench = boot("k0s")
    bench.write("/root/spoiler", SPOILER)
    bench.sh("systemd-run sh /root/spoiler")
    invocation = bench.sh("systemctl show --property InvocationID k0sworker")
    status, report = bench.gpunode("apply", "-y")
    assert status == 1 and "CRI plugin did not load" in report["message"]
    assert "Every change was rolled back" in report["message"]
    assert bench.node.pod("true").returncode == 0
    assert bench.sh("systemctl show --property InvocationID k0sworker") == invocation
    assert bench.sh(f"ls -A {DROP_INS}") == ""
    assert bench.sh("journalctl --unit k0sworker").count("restart requested") == 2


def test_a_microk8s_change_is_reverted_after_a_refresh(boot):
    bench = boot("microk8s")
    assert bench.gpunode("apply", "-y")[0] == 0
    bench.sh("snap refresh microk8s")
    assert bench.lists_gpus()
    status, report = bench.gpunode("revert", "-y")
    assert status == 0, report["message"]
    assert bench.sh(f"cat {TEMPLATE}") == STOCK.strip()
    assert 'no runtime for "nvidia"' in bench.node.gpu_pod().stderr
