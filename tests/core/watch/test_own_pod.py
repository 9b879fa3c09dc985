import json

import pytest

from gpunode.onhost.containers import gpu_grants, workloads
from gpunode.onhost.system import processes
from gpunode.onhost.system.tree import Tree


@pytest.mark.parametrize(("variable", "uses_gpus"), [("OTHER", True), (gpu_grants.WATCH_VARIABLE, False)])
def test_the_watchs_pod_is_a_workload_that_uses_no_gpu(tree, monkeypatch, variable, uses_gpus):
    tree.write("/bundle/config.json", json.dumps({"process": {"env": [f"{variable}=1"]}}))
    tree.write("/bundle/init.pid", "1")
    shim = {"folder": f"{tree.root}/bundle", "flags": {}}
    monkeypatch.setattr(processes, "find", lambda name, _: [shim] if name == "containerd-shim" else [])
    monkeypatch.setattr(workloads, "_is_alive", lambda *_: True)
    monkeypatch.setattr(workloads, "has_gpu_devices", lambda _: True)
    assert [one.workload["has_gpu_devices"] for one in workloads.running(Tree())] == [uses_gpus]
