"""The test containers by which a host judges a change, as the data that `onhost` takes."""

import dataclasses
import re
from typing import Any

from gpunode.model.access import methods
from gpunode.model.access.methods_in_use import DEFAULT, THROUGH_TOOLKIT, Way, Ways
from gpunode.model.engine import Engine
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.k3s.installs import RENDERED
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.engines.podman import Podman
from gpunode.model.node import HostState
from gpunode.plan.plan import Plan

Order = dict[str, Any]

_SANDBOX = re.compile(r"""(?m)^[^#\n]*\bsandbox(?:_image)?["']?\s*=\s*["']([\w./:@-]+)["']""")
GIVEN_UP_AS = {
    "envvar": methods.ENVVAR,
    "gpus": methods.GPUS_FLAG,
    "volume-mounts": methods.MOUNTS,
    "cdi": methods.CDI,
    "cdi-annotation": methods.CDI,
}


def container_checks(host: HostState) -> list[Order]:
    """One container for each way in which the host's workloads ask for GPUs."""
    return [
        _order(engine, way) for engine in _engines(host) for way in Ways(host, engine, host.settings).in_use
    ]


def _engines(host: HostState) -> list[Engine]:
    engines = host.engines if host.snapshot.live and not host.nvml_hangs else []
    return [engine for engine in engines if not engine.is_on_standby]


def _order(engine: Engine, way: Way) -> Order:
    """`needs` is what a plan must give up for this container to lose its GPUs with consent."""
    needs = [methods.HOOK if isinstance(engine, Podman) and way.by == "envvar" else GIVEN_UP_AS.get(way.by)]
    if way.handler != DEFAULT:
        needs.append(methods.HANDLER + way.handler)
    elif way.by in THROUGH_TOOLKIT:
        needs.append(methods.DEFAULT)
    return {
        **dataclasses.asdict(way),
        "devices": list(way.devices),
        "unit": methods.name_of(engine),
        "socket": engine.address,
        "sandbox_image": _sandbox_image(engine),
        "needs": [f"{methods.name_of(engine)} {word}" for word in needs if word],
    }


def _sandbox_image(engine: Engine) -> str:
    """The last one that its files name, since a running containerd 2 does not tell."""
    generated = engine.generated if isinstance(engine, Embedded) else None
    paths = [engine.path(RENDERED) if isinstance(engine, K3sState) else generated, *engine.config_inputs]
    files = (engine.snapshot.files.get(path or "") for path in paths)
    names = [name for file in files if file for name in _SANDBOX.findall(file.content or "")]
    return "".join(names[-1:])


def of_apply(plan: Plan) -> Order:
    host, engines = plan.host, _engines(plan.host)
    afterwards = plan.node_afterwards() if engines and plan.files else host
    given_up = [" ".join(pair) for pair in sorted(plan.given_up)]
    checks, defaults = [], []
    for engine in _engines(afterwards):
        then = Ways(afterwards, engine, host.settings, once_loaded=engine.unit_name in plan.restarts)
        in_use = [_order(engine, way) for way in then.in_use]
        checks += [order for order in in_use if set(order["needs"]).isdisjoint(given_up)] or in_use
        defaults.append(_order(engine, then.of_any_cuda_image))
    return {
        "host_gpus": [gpu.uuid for gpu in host.driver.nvml.gpus if not gpu.error] if host.driver else [],
        "guards": [
            _order(engine, way) for engine in engines for way in Ways(host, engine, host.settings).on_offer
        ],
        "given_up": given_up,
        "checks": checks,
        "defaults": defaults,
    }


def of_revert(plan: Plan) -> Order:
    """It may take the GPUs away, but plain pods must still start, unless it said otherwise."""
    foretold = {disruption.subject for disruption in plan.disruptions if disruption.stops_new_pods}
    plain = [
        _order(one, Way(DEFAULT, "nothing"))
        for one in _engines(plan.host)
        if methods.name_of(one) not in foretold
    ]
    return {"host_gpus": [], "guards": [], "given_up": [], "checks": [], "defaults": plain}
