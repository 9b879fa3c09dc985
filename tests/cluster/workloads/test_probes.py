"""`cluster probes`, on a real API server."""

import json

import pytest

from gpunode.kube.api import Api
from gpunode.kube.choice import Choice
from gpunode.kube.resources import path_of
from tests.support.kube.api_objects import container
from tests.support.kube.played_pods import create
from tests.support.kube.workloads import documented_rules, workload

pytestmark = pytest.mark.conda

HTTP = {"httpGet": {"path": "/health", "port": 80}, "failureThreshold": 100}
KEPT_CHECKS = [
    container(0, "proxy", livenessProbe=HTTP),
    container(name="plain"),
    container(name="http", livenessProbe=HTTP, startupProbe={"grpc": {"port": 9}}, readinessProbe=HTTP),
    container(name="script", livenessProbe={"exec": {"command": ["/bin/sh", "-c", "test -e /ok"]}}),
    container(name="binary", livenessProbe={"exec": {"command": ["/check"]}}),
]


@pytest.mark.parametrize(
    ("kind", "name"), [("Deployment", "deploy/web"), ("StatefulSet", "web"), ("DaemonSet", "ds/web")]
)
def test_the_probes_patch_applies_keeps_every_check_and_is_then_empty(server, gpunode, kind, name):
    sidecars = {"initContainers": [container(name="once"), container(name="side", restartPolicy="Always")]}
    before = create(server, workload(kind, containers=KEPT_CHECKS, pod_spec=sidecars))["spec"]["template"][
        "spec"
    ]
    limited = server.limited_kubeconfig(documented_rules("probes"))
    code, patch, said = gpunode("probes", name, "--load-time=20m", kubeconfig=limited)
    assert code == 0 and "livenessProbe of container http: the existing httpGet check stays" in said
    assert "livenessProbe of container binary" in said and ("waits for ever" in said) == (
        kind == "Deployment"
    )

    path, form = path_of(kind.lower() + "s", "web", "default"), "application/strategic-merge-patch+json"
    api = Api(Choice(str(server.kubeconfig), None).read)
    api._send("patch", "workloads", f"{path}?fieldValidation=Strict", json.loads(patch), form)
    after = server.request("GET", path)["spec"]["template"]["spec"]
    proxy, plain, http, script, binary = after["containers"]
    once, side = after["initContainers"]
    assert (proxy, once) == (before["containers"][0], before["initContainers"][0])
    for patched in (plain, side):
        assert (
            patched["livenessProbe"]["exec"]
            == patched["startupProbe"]["exec"]
            == {"command": ["nvidia-smi", "-L"]}
        )
        assert patched["livenessProbe"]["initialDelaySeconds"] == 1200
    assert http["livenessProbe"] == before["containers"][2]["livenessProbe"]
    assert (http["startupProbe"]["grpc"]["port"], http["startupProbe"]["failureThreshold"]) == (9, 120)
    assert script["livenessProbe"]["exec"]["command"][-3:] == ["/bin/sh", "-c", "test -e /ok"]
    assert binary["livenessProbe"]["exec"]["command"] == ["/check"]
    assert http["readinessProbe"] == before["containers"][2]["readinessProbe"]
    assert binary["readinessProbe"]["exec"]["command"] == ["nvidia-smi", "-L"]
    for options in (["--load-time=20m"], ["--load-time=1m"], []):
        assert gpunode("probes", name, *options)[:2] == (0, "{}\n")


def test_a_bare_name_must_fit_one_workload(server, gpunode):
    create(server, workload("Deployment"))
    create(server, workload("DaemonSet"))
    code, out, said = gpunode("probes", "web")
    assert (code, out) == (1, "") and "deployment/web or daemonset/web" in said
