"""`cluster apply` on made-up hosts and a real API server."""

import contextlib

import pytest

from gpunode.cluster.setup.plugin import PRESENT
from lab import workloads
from lab.commands import LabError
from tests.support import working
from tests.support.kube.cluster_setup import Fleet

CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
MAPS = "/api/v1/namespaces/kube-system/configmaps"
SET, MAP = f"{SETS}/nvidia-device-plugin", f"{MAPS}/nvidia-device-plugin"
NODE = "/api/v1/nodes/gpu"
MIRROR = "mirror.example:5000/plugin:v0.19.3"
HELM = {"annotations": {"meta.helm.sh/release-name": "nvdp"}}


@pytest.fixture
def fleet(api_server, tmp_path, monkeypatch, capsys):
    """One working host, `gpu`, and its Node."""
    for path in (CLASSES, SETS, MAP):
        with contextlib.suppress(LabError):
            api_server.request("DELETE", path)
    fleet = Fleet(tmp_path, monkeypatch, capsys)
    fleet.server, fleet.kubeconfig = api_server, api_server.kubeconfig
    add_host(fleet, "gpu")
    return fleet


def add_host(fleet, name):
    fleet.server.add_node(name, f"uuid-of-{name}")
    return working.on_k3s(fleet.add(name))


def apply(fleet, *options, stdin=""):
    status, out, errors = fleet.run(
        "cluster", "apply", "--kubeconfig", fleet.kubeconfig, *options, stdin=stdin
    )
    fleet.said, fleet.out = out + errors, out
    return status


def stored(fleet):
    """Each object's version."""
    lists = (fleet.server.request("GET", path) for path in (CLASSES, SETS, MAPS, "/api/v1/nodes"))
    return {
        f"{listed['kind'].removesuffix('List')} {obj['metadata']['name']}": obj["metadata"]["resourceVersion"]
        for listed in lists
        for obj in listed["items"]
        if not obj["metadata"]["name"].startswith(("kube-", "extension-"))
    }


def label(fleet, node="gpu"):
    return fleet.server.node(node)["metadata"]["labels"].get(PRESENT)


def template(fleet):
    return fleet.server.request("GET", SET)["spec"]["template"]


def variables(fleet):
    return {var["name"]: var["value"] for var in template(fleet)["spec"]["containers"][0]["env"]}


def config(fleet):
    return fleet.server.request("GET", MAP)["data"]["config.yaml"]


def other_plugin(fleet, **spec):
    (manifest,) = workloads.device_plugin()
    manifest["metadata"] |= {"name": "nvdp", **HELM}
    manifest["spec"]["template"]["spec"] |= spec
    fleet.server.request("POST", SETS, manifest)
