"""k0s and MicroK8s, beyond what every runtime must pass."""

import pytest

from lab.scenarios.k0s import NEW_K0S
from tests.support.hosts import RUNTIME, V3
from tests.support.nodes import eventually
from tests.support.proofs import fix
from tests.support.software.distributions import DROP_INS, OURS, SNAP_UNIT, STOCK, TEMPLATE

pytestmark = pytest.mark.lab

# For as long as gpunode's drop-in is there, so is one that the CRI plugin cannot start with.
SPOILER = f"""
until [ -e {OURS} ]; do sleep 0.1; done
printf '[{V3}.containerd]\\ndefault_runtime_name = "undeclared"\\n' >{DROP_INS}/spoiler.toml
while [ -e {OURS} ]; do sleep 0.1; done
rm {DROP_INS}/spoiler.toml
"""


@pytest.mark.extended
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


@pytest.mark.extended
def test_a_microk8s_change_is_reverted_after_a_refresh(boot):
    bench = boot("microk8s")
    assert bench.gpunode("apply", "-y")[0] == 0
    bench.sh("snap refresh microk8s")
    assert bench.lists_gpus()
    status, report = bench.gpunode("revert", "-y")
    assert status == 0, report["message"]
    assert bench.sh(f"cat {TEMPLATE}") == STOCK.strip()
    assert 'no runtime for "nvidia"' in bench.node.gpu_pod().stderr


@pytest.mark.extended
def test_k0s_keeps_its_gpus_over_an_upgrade_and_back_and_the_change_can_still_be_reverted(boot):
    bench = boot("k0s-old")
    assert bench.gpunode("apply", "-y")[0] == 0
    bench.sh("systemctl stop k0scontroller; cp /usr/local/bin/k0s /root/k0s-old")
    for program, version in ((NEW_K0S, 3), ("/root/k0s-old", 2), (NEW_K0S, 3)):
        bench.sh(f"install {program} /usr/local/bin/k0s; systemctl restart k0scontroller")
        assert f"version = {version}" in bench.sh(f"cat {OURS}")
        assert eventually(bench.lists_gpus)
    status, report = bench.gpunode("revert", "-y", allow="disrupt")
    assert status == 0, report["message"]
    assert bench.sh(f"ls -A {DROP_INS}; ls /etc/systemd/system | grep k0s") == "k0scontroller.service"


def test_without_the_upgrade_step_k0s_does_not_start_until_the_drop_in_is_converted(boot):
    bench = boot("k0s-old")
    assert bench.gpunode("apply", "-y")[0] == 0
    bench.sh("rm -r /etc/systemd/system/k0scontroller.service.d; systemctl daemon-reload")
    bench.sh(f"install {NEW_K0S} /usr/local/bin/k0s; systemctl restart k0scontroller")
    refusal = "unsupported configuration version: expected 3, got 2"
    assert eventually(lambda: refusal in bench.sh("journalctl --unit k0scontroller"))
    assert not bench.lists_gpus()

    fix(bench, "k0s-dropin-rejected", allow="disrupt")
    assert bench.lists_gpus()


def test_no_pod_starts_on_microk8s_own_handler_until_it_finds_the_toolkit(boot):
    bench = boot("microk8s")
    bench.sh(f"mkdir -p /opt/bin; mv {RUNTIME} /opt/bin")
    bench.write(TEMPLATE, STOCK.replace("${RUNTIME}", "nvidia-container-runtime"))
    bench.sh(f"sleep 0.1; systemctl restart {SNAP_UNIT}")
    not_found = 'exec: "nvidia-container-runtime": executable file not found in $PATH'
    assert eventually(lambda: not_found in bench.node.pod("true").stderr)

    fix(bench, "microk8s-handler-broken")
    assert bench.node.pod("nvidia-smi", "-L", env={"NVIDIA_VISIBLE_DEVICES": "all"}).stdout.count("UUID") == 2
