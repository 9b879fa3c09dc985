"""A plan, and the checks around it, as the data that `onhost` takes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gpunode.edits import SetToml
from gpunode.errors import FileError
from gpunode.formats import toml
from gpunode.plan.plan import Plan
from gpunode.runtimes.engine import NVIDIA, Engine, is_nvidia
from gpunode.runtimes.node import Node
from gpunode.runtimes.toolkit_settings import how_pods_ask
from gpunode.snapshot.model import to_wire

Order = dict[str, Any]


def container_checks(node: Node, planned: Mapping[toml.Key, Any]) -> list[Order]:
    """As the user's GPU pods run. `planned` holds the toolkit values that will be written by then."""
    # Where nvidia should be the default, those pods name no handler.
    handler = None if node.settings.default_runtime else NVIDIA
    return _checks(node, handler, node.settings.device_list_strategy, planned)


def _guards(node: Node, planned: Mapping[toml.Key, Any]) -> list[Order]:
    """In whatever way the toolkit accepts, so that before and after a change can be compared."""
    return _checks(node, NVIDIA, (), planned)


def _checks(
    node: Node, handler: str | None, strategy: tuple[str, ...], planned: Mapping[toml.Key, Any]
) -> list[Order]:
    def request_by(engine: Engine) -> str:
        try:
            return how_pods_ask(node.toolkit_of(engine), strategy, planned)
        except FileError:
            return how_pods_ask(None, strategy, planned)

    return [
        {
            "unit": engine.unit_name or engine.name,
            "socket": engine.socket,
            "handler": handler,
            "request_by": request_by(engine),
        }
        for engine in (node.engines if node.snapshot.live and not node.nvml_hangs else [])
    ]


def transaction(plan: Plan) -> Order:
    # A revert's device steps come from the journal, and the GPUs may well stop working with it.
    node, steps = plan.node, [] if plan.is_revert else list(plan.devices.values())
    gpus = node.driver.nvml.gpus if node.driver and not plan.is_revert else []
    edits = [edit for finding in plan.findings for edit in finding.edits]
    planned = {
        key: value for edit in edits if isinstance(edit, SetToml) for key, value in edit.values.items()
    }
    guards_before, guards_after = _guards(node, {}), _guards(node, planned)
    if (
        plan.is_revert
    ):  # It may take the GPUs away, but plain pods must still start, unless it said otherwise.
        foretold = {disruption.subject for disruption in plan.disruptions if disruption.stops_new_pods}
        guards_before = [
            dict(one, request_by="nothing")
            for one in _checks(node, None, (), {})
            if one["unit"] not in foretold
        ]
        guards_after = guards_before
    return {
        "files": [
            {
                "path": change.path,
                "sha256": change.sha256,
                "content": None if change.after is None else to_wire(change.after),
                "link": change.link,
                "validator": change.validator,
            }
            for change in plan.files.values()
        ],
        "loaded": list(node.snapshot.listings),
        "stamps": plan.stamps,
        "devices": steps
        and {"root": steps[0].root, "use_links": steps[0].use_links, "paths": list(plan.devices)},
        "restarts": [dataclasses.asdict(restart) for restart in plan.restarts.values()],
        "new_default_of": [
            unit for unit, restart in plan.restarts.items() if is_nvidia(restart.default or "")
        ],
        "reload": plan.reload,
        "starts": plan.starts,
        "stops": plan.stops,
        "reverts": [run.number for run in plan.reverts],
        "revision": node.snapshot.journal.revision,
        "host_gpus": [gpu.uuid for gpu in gpus if not gpu.error],
        "driver_roots": node.driver.roots if node.driver else [],
        "has_gpus": node.snapshot.live and node.has_gpus,
        "guards_before": guards_before,
        "guards_after": guards_after,
        "checks": [] if plan.is_revert else container_checks(node, planned),
    }
