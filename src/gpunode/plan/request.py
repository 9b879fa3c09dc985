"""A plan, as the data that `onhost` takes."""

import dataclasses
from collections.abc import Iterator

from gpunode.model.edits import Restart
from gpunode.model.engine import Engine, is_nvidia
from gpunode.model.engines import rehearsal
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.node import HostState
from gpunode.model.snapshot.model import to_wire
from gpunode.model.snapshot.recognition import lenders
from gpunode.plan import post_apply_checks
from gpunode.plan.plan import Plan
from gpunode.plan.post_apply_checks import Order, container_checks


def _activation(plan: Plan, restart: Restart) -> Order:
    """A reload leaves no mark of its own, so the engine must show all that its files say."""
    order = {**dataclasses.asdict(restart), "as_before": {}, "unset": {}}
    order["rehearsal"] = _rehearsal(plan, restart)
    if restart.how == "restart":
        return {**order, **_where_cri_is_off(plan, restart.unit)}
    before, after = (
        next(_as_written(engine) for engine in node.engines if engine.unit_name == restart.unit)
        for node in (plan.host, plan.node_afterwards())
    )
    return {**order, **after, "as_before": before}


def _rehearsal(plan: Plan, restart: Restart) -> Order:
    """An engine whose files cannot be read now is taken as the plan will leave it."""

    def among(host: HostState) -> Iterator[Engine]:
        return (one for one in [*host.engines, *host.engines_without_pods] if one.unit_name == restart.unit)

    engine = next(among(plan.host), None) or next(among(plan.node_afterwards()))
    copy = "a reload stops nothing" if restart.how == "reload" else rehearsal.copy_of(engine)
    planned = (plan.host.snapshot.rehearsals or {}).get(restart.unit)
    return {
        "inputs": engine.inputs,
        "copy": {} if isinstance(copy, str) else dataclasses.asdict(copy),
        "why_not": copy if isinstance(copy, str) else "",
        "is_optional": isinstance(copy, str) or planned is None or planned.error is not None,
    }


def _where_cri_is_off(plan: Plan, unit: str) -> Order:
    """Such a containerd is healthy once it answers at all."""
    engines = [one for one in plan.host.installed if isinstance(one, Containerd) and one.unit_name == unit]
    if plan.is_revert:
        then = plan.node_afterwards().engines_without_pods if engines else []
        if any(one.unit_name == unit for one in then):
            return {"without_cri": True, "as_before": {"without_cri": engines[0].live is None}}
    elif any(one.files_that_disable_cri and one.live is None for one in engines):
        return {"as_before": {"without_cri": True}}
    return {}


def _in_order(plan: Plan) -> list[Restart]:
    """One that takes others with it comes first: afterwards, it would look as if they had died."""
    units = plan.host.snapshot.units
    return sorted(plan.restarts.values(), key=lambda one: -len(units[one.unit].restarts_with_it))


def _as_written(engine: Engine) -> Order:
    handlers = {name: binary for name, binary in engine.handlers.items() if is_nvidia(name)}
    without = [name for name in engine.wanted_handlers if name not in handlers]
    return {
        "handlers": handlers,
        "default": engine.default_handler,
        "without": without,
        "unset": engine.unset,
    }


def for_change(plan: Plan) -> Order:
    batch = plan.run_id
    # A kind node's NVML is the host's, and is judged there.
    guests = {
        key: {"plan": dict(_transaction(guest, batch), host_gpus=[])}
        for key, guest in _kind_nodes_by_id(plan).items()
        if guest.changes_host
    }
    return {"plan": _transaction(plan, batch) if plan.changes_host else None, "guests": guests}


def for_rehearsal(plan: Plan) -> Order:
    guests = {
        key: {"rehearse": _restarts(one)} for key, one in _kind_nodes_by_id(plan).items() if one.restarts
    }
    return {"rehearse": _restarts(plan), **({"guests": guests} if guests else {})}


def for_verification(plan: Plan) -> Order:
    """Empty if there is no container to start."""
    guests = {
        key: {"container_checks": checks}
        for key, guest in _kind_nodes_by_id(plan).items()
        if (checks := container_checks(guest.host))
    }
    checks = container_checks(plan.host) if plan.host.has_gpus else []
    return {"container_checks": checks, "guests": guests} if checks or guests else {}


def _kind_nodes_by_id(plan: Plan) -> dict[str, Plan]:
    return {
        one.id: plan.kind_nodes[one.name]
        for one in plan.host.snapshot.kind_nodes
        if one.name in plan.kind_nodes
    }


def _restarts(plan: Plan) -> Order:
    """With the files that they load: new ones, or the backups of the runs to revert."""
    return {
        "files": [
            {
                "path": change.path,
                "sha256": change.sha256,
                "content": None if change.after is None else to_wire(change.after),
                "lenders": lenders(plan.host.snapshot, change.before, change.after),
                "link": change.link,
                "validator": change.validator,
            }
            for change in plan.files.values()
        ],
        "loaded": list(plan.host.snapshot.listings),
        "reverts": [run.number for run in plan.reverts],
        "restarts": [_activation(plan, restart) for restart in _in_order(plan)],
    }


def _transaction(plan: Plan, batch: str) -> Order:
    # A revert's device steps come from the journal.
    host, steps = plan.host, [] if plan.is_revert else list(plan.devices.values())
    return {
        "batch": batch,
        **_restarts(plan),
        "stamps": plan.change_times,
        "devices": steps
        and {"root": steps[0].root, "use_links": steps[0].use_links, "paths": list(plan.devices)},
        "settings": [dataclasses.asdict(edit) for edit in plan.kernel_values.values()],
        "loads": plan.loads,
        "char_links": bool(plan.loads and host.char_links.reason),
        "card_owners": host.snapshot.kernel.card_owners if host.snapshot.kernel else {},
        "unloads": plan.unloads,
        "new_default_of": [
            unit for unit, restart in plan.restarts.items() if is_nvidia(restart.default or "")
        ],
        "reload": plan.reload,
        "container_restarts": plan.container_restarts,
        "starts": plan.starts,
        "stops": plan.stops,
        "revision": host.snapshot.journal.revision,
        "driver_roots": host.driver.roots if host.driver else [],
        "has_gpus": host.snapshot.live and host.has_gpus,
        **(post_apply_checks.of_revert(plan) if plan.is_revert else post_apply_checks.of_apply(plan)),
    }
