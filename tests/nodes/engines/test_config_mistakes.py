"""Slips that `config dump` lets pass, and only a pod shows."""

import pytest

from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, V2
from tests.support.nodes import eventually
from tests.support.proofs import fix

pytestmark = pytest.mark.lab

TABLE = f"{V2}.containerd.runtimes.nvidia"
HANDLER = f"""
[{TABLE}]
runtime_type = "io.containerd.runc.v2"
[{TABLE}.options]
BinaryName = "/usr/sbin/runc"
binaryName = "{RUNTIME}"
SystemdCgroup = "true"
"""


def test_a_quoted_option_and_a_second_spelling_of_the_binary(boot):
    bench = boot("containerd-1.6")
    bench.write(CONTAINERD_CONFIG, bench.sh(f"cat {CONTAINERD_CONFIG}") + HANDLER)
    bench.sh("sleep 0.1; systemctl restart containerd")
    assert eventually(lambda: "Can't convert true(string) to bool" in bench.node.gpu_pod().stderr)

    report = fix(bench, "containerd-config-wrong-type")
    # Only a daemon that is seen to run plain runc is restarted for its binary.
    (restart,) = report["restarts"]
    assert {"containerd-config-wrong-type", "runtime-entry-malformed"} <= set(restart["rules"])
    assert bench.lists_gpus()
