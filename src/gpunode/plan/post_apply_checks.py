"""Chooses the test containers with which a host checks a change."""

import contextlib
import re

from gpunode.model.access import methods
from gpunode.model.access.methods_in_use import (
    DEFAULT,
    THROUGH_TOOLKIT,
    UNREADABLE,
    AccessMethod,
    AccessMethods,
)
from gpunode.model.cdi import claims, switch
from gpunode.model.cdi.specs import Cdi
from gpunode.model.engine import Engine
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.k3s.installs import RENDERED
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.engines.podman import Podman
from gpunode.model.host_state import HostState
from gpunode.onhost.protocol import CheckRequest, HealthChecks
from gpunode.plan.plan import Plan

_SANDBOX = re.compile(r"""(?m)^[^#\n]*\bsandbox(?:_image)?["']?\s*=\s*["']([\w./:@-]+)["']""")
GIVEN_UP_AS = {
    "envvar": methods.ENVVAR,
    "gpus": methods.GPUS_FLAG,
    "volume-mounts": methods.MOUNTS,
    "cdi": methods.CDI,
    "cdi-annotation": methods.CDI,
}


def container_checks(host: HostState) -> list[CheckRequest]:
    """Return one container for each method by which the host's workloads ask for GPUs."""
    return [
        _check(engine, method)
        for engine in _engines(host)
        for method in [*AccessMethods(host, engine, host.settings).in_use, *_by_claim(host, engine)]
    ]


def _by_claim(host: HostState, engine: Engine) -> list[AccessMethod]:
    """Return a request for a device of the DRA plugin. No change depends on it, since a claim may end."""
    with contextlib.suppress(*UNREADABLE):
        if host.dra.supplies_gpus and switch.pod_engines(host) == [engine]:
            device = claims.device_to_try(Cdi(host))
            return [AccessMethod(DEFAULT, "cdi", (device,))] if device else []
    return []


def _engines(host: HostState) -> list[Engine]:
    engines = host.engines if host.snapshot.live and not host.nvml_hangs else []
    return [engine for engine in engines if not engine.is_on_standby]


def _check(engine: Engine, method: AccessMethod) -> CheckRequest:
    """Return the request for one test container."""
    is_by_hook = isinstance(engine, Podman) and method.by == "envvar"
    needs = [methods.HOOK if is_by_hook else GIVEN_UP_AS.get(method.by)]
    if method.handler != DEFAULT:
        needs.append(methods.HANDLER + method.handler)
    elif method.by in THROUGH_TOOLKIT:
        needs.append(methods.DEFAULT)
    return {
        "handler": method.handler,
        "by": method.by,
        "devices": list(method.devices),
        "annotation": method.annotation,
        "unit": methods.name_of(engine),
        "socket": engine.address,
        "sandbox_image": _sandbox_image(engine),
        "needs": [f"{methods.name_of(engine)} {word}" for word in needs if word],
    }


def _sandbox_image(engine: Engine) -> str:
    """Return the last sandbox image that the files name, since a running containerd 2 does not tell."""
    generated = engine.generated if isinstance(engine, Embedded) else None
    paths = [engine.path(RENDERED) if isinstance(engine, K3sState) else generated, *engine.config_inputs]
    files = (engine.snapshot.files.get(path or "") for path in paths)
    names = [name for file in files if file for name in _SANDBOX.findall(file.content or "")]
    return "".join(names[-1:])


def of_apply(plan: Plan) -> HealthChecks:
    """Return the checks around an apply: what worked before must still work, unless it is given up."""
    host, engines = plan.host, _engines(plan.host)
    afterwards = plan.host_afterwards() if engines and plan.files else host
    given_up = [" ".join(pair) for pair in plan.changes.given_up]
    checks, defaults = [], []
    for engine in _engines(afterwards):
        then = AccessMethods(afterwards, engine, host.settings, once_loaded=engine.unit_name in plan.restarts)
        in_use = [_check(engine, method) for method in then.in_use]
        checks += [check for check in in_use if set(check["needs"]).isdisjoint(given_up)] or in_use
        defaults.append(_check(engine, then.of_any_cuda_image))
    gpus = host.driver.nvml.gpus if host.driver else []
    return {
        "host_gpus": [gpu.uuid for gpu in gpus if gpu.uuid and not gpu.error],
        "guards": [
            _check(engine, method)
            for engine in engines
            for method in AccessMethods(host, engine, host.settings).available
        ],
        "given_up": given_up,
        "checks": checks,
        "defaults": defaults,
    }


def without_gpus(plan: Plan) -> HealthChecks:
    """Return the checks of a revert, or on a builder: plain pods must start, unless the plan said not."""
    announced = {disruption.subject for disruption in plan.disruptions if disruption.stops_new_pods}
    plain = [
        _check(engine, AccessMethod(DEFAULT, "nothing"))
        for engine in _engines(plan.host)
        if methods.name_of(engine) not in announced
    ]
    return {"host_gpus": [], "guards": [], "given_up": [], "checks": [], "defaults": plain}
