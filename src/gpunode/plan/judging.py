"""The test containers by which a host judges a change, as the data that `onhost` takes."""

import dataclasses
from typing import Any

from gpunode.edits import SetToml
from gpunode.plan.plan import Plan
from gpunode.runtimes.engine import Engine
from gpunode.runtimes.node import Node
from gpunode.runtimes.ways import DEFAULT, THROUGH_TOOLKIT, Way, Ways
from gpunode.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS

Order = dict[str, Any]

# What a plan must give up for a container that asks in this way to lose its GPUs with consent.
GIVEN_UP_AS = {
    "envvar": "envvar",
    "gpus": "envvar",
    "volume-mounts": "volume-mounts",
    "cdi": "cdi",
    "cdi-annotation": "cdi",
}


def container_checks(node: Node) -> list[Order]:
    """One container for each way in which the host's workloads ask for GPUs."""
    return [
        _order(engine, way) for engine in _engines(node) for way in Ways(node, engine, node.settings).in_use
    ]


def _engines(node: Node) -> list[Engine]:
    engines = node.engines if node.snapshot.live and not node.nvml_hangs else []
    return [engine for engine in engines if not engine.is_on_standby]


def _unit(engine: Engine) -> str:
    return engine.unit_name or engine.name


def _order(engine: Engine, way: Way) -> Order:
    needs = [GIVEN_UP_AS[way.by]] if way.by in GIVEN_UP_AS else []
    needs += ["default"] * (way.handler == DEFAULT and way.by in THROUGH_TOOLKIT)
    return {
        **dataclasses.asdict(way),
        "unit": _unit(engine),
        "socket": engine.address,
        "needs": [f"{_unit(engine)} {word}" for word in needs],
    }


def _gives_up(plan: Plan, unit: str, word: str) -> bool:
    edits = [edit for finding in plan.findings for edit in finding.edits if isinstance(edit, SetToml)]
    key = {"envvar": ACCEPT_ENVVAR, "volume-mounts": ACCEPT_MOUNTS}.get(word)
    if word == "default":
        return plan.node.settings.default_runtime is False
    return any(edit.values.get(key or ()) is False for edit in edits)


def of_apply(plan: Plan) -> Order:
    node, engines = plan.node, _engines(plan.node)
    afterwards = plan.node_afterwards() if engines and plan.files else node
    words = sorted({*GIVEN_UP_AS.values(), "default"})
    given_up = [
        f"{_unit(one)} {word}" for one in engines for word in words if _gives_up(plan, _unit(one), word)
    ]
    checks, defaults = [], []
    for engine in _engines(afterwards):
        ways = Ways(afterwards, engine, node.settings, once_loaded=engine.unit_name in plan.restarts)
        in_use = [_order(engine, way) for way in ways.in_use]
        checks += [order for order in in_use if set(order["needs"]).isdisjoint(given_up)] or in_use
        defaults.append(_order(engine, ways.of_any_cuda_image))
    return {
        "host_gpus": [gpu.uuid for gpu in node.driver.nvml.gpus if not gpu.error] if node.driver else [],
        "guards": [
            _order(engine, way) for engine in engines for way in Ways(node, engine, node.settings).on_offer
        ],
        "given_up": given_up,
        "checks": checks,
        "defaults": defaults,
    }


def of_revert(plan: Plan) -> Order:
    """It may take the GPUs away, but plain pods must still start, unless it said otherwise."""
    foretold = {disruption.subject for disruption in plan.disruptions if disruption.stops_new_pods}
    plain = [
        _order(one, Way(DEFAULT, "nothing")) for one in _engines(plan.node) if _unit(one) not in foretold
    ]
    return {"host_gpus": [], "guards": [], "given_up": [], "checks": [], "defaults": plain}
