"""The GPU Operator with each engine whose files are not the usual containerd's."""

import pytest

from tests.support.hosts import OPERATOR, RUNTIME
from tests.support.software import crio, distributions
from tests.support.software.docker import docker
from tests.support.software.operator import has_pod, marked, runs_toolkit_pod, traces

BINARY = f"{OPERATOR}/nvidia-container-runtime"

# Each installs its engine, with or without the Operator's handler, and gives the pod's settings.


def with_k0s(host, has_handler):
    drop_ins = {"nvidia": "version = 3\n" + distributions.handler(3, BINARY)} if has_handler else {}
    distributions.k0s(host, **drop_ins)
    return {"paths": {"RUNTIME_CONFIG": f"{distributions.DROP_INS}/nvidia.toml"}}


def with_microk8s(host, has_handler):
    distributions.microk8s(host, distributions.STOCK + distributions.handler(2, BINARY) * has_handler)
    mounted = distributions.TEMPLATE.replace("current", "100")
    return {"paths": {"RUNTIME_CONFIG": mounted}, "aliases": {mounted: [distributions.TEMPLATE]}}


def with_docker(host, has_handler):
    runtimes = f'"runtimes": {{"nvidia": {{"path": "{BINARY}"}}}}' * has_handler
    docker(host, f"{{{runtimes}}}", **({"nvidia": BINARY} if has_handler else {}))
    return {"RUNTIME": "docker"}


def with_crio(host, has_handler):
    crio.install(host).program("/usr/bin/crun")
    if has_handler:
        crio.runs(host.write(f"{crio.DIRECTORY}/99-nvidia.conf", crio.handler(BINARY)), nvidia=BINARY)
    return {"RUNTIME": "crio", "CRIO_CONFIG_MODE": "config"}


each_engine = pytest.mark.parametrize("install", [with_k0s, with_microk8s, with_docker, with_crio])


@each_engine
def test_a_healthy_node_keeps_the_operators_default(host, install):
    runs_toolkit_pod(host, **install(host.operator().runs(nvidia=BINARY), True))
    assert host.rules() == set()
    plan = host.plan(default_runtime=True)
    assert plan.is_empty and "GPU Operator sets it in" in plan.findings[0].blocked_reason


@each_engine
def test_a_lost_handler_is_left_to_the_pod(host, install):
    runs_toolkit_pod(host, **install(host.operator(), False))
    assert "restart the Operator's toolkit pod" in host.finding("runtime-not-registered").blocked_reason


@each_engine
def test_a_pod_that_keeps_ending_gets_no_competing_handler(host, install):
    install(host.operator(), False)
    marked(host, "validations/driver-ready", 3000)
    has_pod(host, "toolkit", last_start=100, restarts=9)
    assert host.rules() == {"operator-broken"}


@each_engine
def test_leftovers_are_fixed_on_request(host, install):
    traces(host)
    install(host.operator().program(RUNTIME).runs(nvidia=BINARY), True)
    (change,) = host.plan(fix="operator-leftovers").files.values()
    assert change.after == change.before.replace(BINARY, RUNTIME)


@pytest.mark.parametrize("switches", [{}, {"CRIO_CONFIG_MODE": "hook"}], ids=["before-25.10", "later"])
def test_crios_hook_needs_no_handler_and_no_runtime_behind_one(host, switches):
    runs_toolkit_pod(crio.install(host.operator()), RUNTIME="crio", **switches)
    assert host.rules() == set()
