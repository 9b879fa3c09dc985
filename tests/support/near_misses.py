"""Pairs of hosts that differ in one detail: one has a rule's fault, and the other raises no alarm at all."""

from gpunode.report import build
from tests.support.hosts import TOOLKIT_CONFIG
from tests.support.kernels import KernelHost
from tests.support.proofs import alarms
from tests.support.software import cdi
from tests.support.working import (
    on_k3s,
)

MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"


def toolkit_file(host, text, **settings):
    return on_k3s(host).write(TOOLKIT_CONFIG, text + "\n").plan(**settings)


def driver(host, **state):
    on_k3s(host).driver.update(state)
    return host.plan()


def nvml(host, **answer):
    return driver(host, nvml={**host.driver["nvml"], **answer})


def nvml_error(host, code):
    host = KernelHost(host.root)
    return nvml(host, error={"code": code, "text": "it failed"} if code else None)


def state(host, **parts):
    on_k3s(host).state.update(parts)
    return host.plan()


def moved(host, path, to):
    host.path(to).parent.mkdir(parents=True, exist_ok=True)
    host.path(path).rename(host.path(to))
    return host


def check_pair(tmp_path, rule, plan_with, wrong, right):
    """`plan_with` makes a host's plan from one detail, which is first `wrong` and then `right`."""
    faulty = plan_with(cdi.CdiHost(tmp_path / "faulty"), wrong)
    assert rule in [finding.rule for finding in faulty.findings]

    twin = plan_with(cdi.CdiHost(tmp_path / "twin"), right)
    assert rule not in [entry.rule for entry in (*twin.findings, *twin.not_checked)]
    assert alarms(build.diagnosed("twin", twin).model_dump()) == []
