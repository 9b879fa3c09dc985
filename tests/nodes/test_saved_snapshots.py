"""A saved snapshot, masked as it is, gives the findings and the diffs that its node gave."""

import json
import re

import pytest

from lab.scenarios import SCENARIOS
from tests.support.extended import extended
from tests.support.nodes import run

pytestmark = pytest.mark.lab

# Bare nodes have no engine, and the clusters' nodes have the files of these. Emulated nodes are too slow.
NAMES = [
    name
    for name in SCENARIOS
    if not any(word in name for word in ("bare", "cluster", "pod-", "helm", "aks", "dra"))
    if not SCENARIOS[name].own_kernel
]


def timeless(part):
    """The node's clock goes on after its snapshot."""
    return re.sub(r"after \d+ seconds?", "after a while", json.dumps(part))


@pytest.mark.parametrize(
    ("scenario", "is_repaired"),
    [
        *(extended(name, False) for name in NAMES),
        # These get files of gpunode's own.
        *(extended(name, True) for name in ("k0s-old", "driver-container-no-devices")),
    ],
)
def test_offline_is_as_live(boot, tmp_path, scenario, is_repaired):
    bench = boot(scenario)
    if is_repaired:
        bench.repair(allow="disrupt")
    settings = [f"--data={key}={value}" for key, value in bench.node.host_data.items() if "gpu_" in key]
    assert run("gpunode", "snapshot", bench.node.inventory, "-o", tmp_path).returncode == 0
    for command in ("plan", "doctor"):
        done = run("gpunode", command, "--snapshot", *tmp_path.iterdir(), "--json", *settings)
        (saved,), live = json.loads(done.stdout)["hosts"], bench.gpunode(command)[1]
        for key in ("findings", "changes", "restarts"):
            assert timeless(saved[key]) == timeless(live[key])
