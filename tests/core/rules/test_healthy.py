"""Working nodes raise no alarm, whatever their runtime, their driver's owner and their toolkit's mode."""

from typing import get_args

import pytest

from gpunode.model.settings import Runtime
from gpunode.report import build
from gpunode.report.model import exit_code
from tests.support.hosts import OPERATOR, TOOLKIT_CONFIG, device_nodes
from tests.support.proofs import alarms
from tests.support.software import cdi, operator
from tests.support.working import OPERATORS, WORKING

DRIVER_ROOT = "/run/nvidia/driver"
LEGACY_PROGRAMS = ("nvidia-container-runtime-hook", "nvidia-container-cli")
MODES = ("auto", "legacy", "cdi")
# The Operator's toolkit pod configures neither Podman nor the Docker under kind's nodes.
OPERATOR_RUNTIMES = [name for name in get_args(Runtime) if name not in ("podman", "kind")]

each_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture
def host(tmp_path):
    return cdi.CdiHost(tmp_path / "host").program("/usr/bin/runc").program("/sbin/ldconfig")


def toolkit_config(mode, root="/"):
    return f'[nvidia-container-cli]\nroot = "{root}"\n[nvidia-container-runtime]\nmode = "{mode}"\n'


def risks_of(runtime, mode):
    """The warnings about a mode as such, on a node that works. The Operator's own settings avoid both."""
    if mode == "legacy" and runtime != "podman":
        return {"gpu-lost-on-cgroup-update"}
    return {"runtime-mode-mismatch"} if (runtime, mode) == ("docker", "cdi") else set()


def assert_no_alarm(host, runtime, risks=frozenset()):
    plan = host.start_now().session().examine()
    report = build.diagnosed("host", plan)
    assert [engine.name for engine in plan.host.engines] == ["docker" if runtime == "kind" else runtime]
    assert alarms(report.model_dump(), risks) == []
    assert {one.rule for one in report.findings if one.severity == "warning"} == risks
    assert (report.status, exit_code([report])) == ("healthy", 0)


@each_mode
@pytest.mark.parametrize("runtime", get_args(Runtime))
def test_with_the_hosts_driver_and_toolkit(host, runtime, mode):
    for name in LEGACY_PROGRAMS:
        host.program(f"/usr/bin/{name}")
    host.write(TOOLKIT_CONFIG, toolkit_config(mode))
    if mode == "cdi":
        host.write(cdi.SAVED, cdi.spec())
    assert_no_alarm(WORKING[runtime](host), runtime, risks_of(runtime, mode))


@each_mode
@pytest.mark.parametrize("driver", ["host", "operator"])
@pytest.mark.parametrize("runtime", OPERATOR_RUNTIMES)
def test_with_the_operators_toolkit(host, runtime, driver, mode):
    for name in LEGACY_PROGRAMS:
        host.program(f"{OPERATOR}/{name}")
    root = DRIVER_ROOT if driver == "operator" else "/"
    host.operator(toolkit_config(mode, root)).path(TOOLKIT_CONFIG).unlink()
    if driver == "operator":
        host.driver["devices"] = device_nodes("absent", root=root)
        operator.holds_lock(host, "driver")
    operator.traces(host)["plugin_roots"] = [root]
    switches = {"RUNTIME": runtime if runtime in ("docker", "crio") else "containerd"}
    if runtime == "crio":
        switches["CRIO_CONFIG_MODE"] = "config"
    if mode == "cdi":
        host.write(operator.MANAGEMENT_SPEC, cdi.spec(kind="management.nvidia.com/gpu", names=("all",)))
        switches["CDI_ENABLED"] = "true"
    operator.runs_toolkit_pod(host, **switches)
    assert_no_alarm(WORKING[runtime](host, OPERATORS), runtime)
