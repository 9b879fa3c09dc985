"""The engines that a plan restarts or reloads."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from gpunode.model.edits import Restart
from gpunode.model.engine import Engine, is_nvidia
from gpunode.model.engines import rehearsal
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.host_state import HostState
from gpunode.onhost.protocol import Changes, EngineState, RestartRequest, TrialStart
from gpunode.plan.changes.base import ChangeKind

if TYPE_CHECKING:
    from gpunode.plan.plan import Plan


@dataclass(frozen=True)
class Restarts(ChangeKind[Restart]):
    """One restart for each unit. A report lists them apart from its `changes`."""

    edit_type, subject_field = Restart, "unit"
    by_unit: Mapping[str, Restart] = field(default_factory=dict)

    def merged(self, edit: Restart, host: HostState) -> "Restarts":
        earlier = self.by_unit.get(edit.unit, edit)
        if earlier.how == "restart" and edit.how != "restart":  # A restart does all that a reload would.
            earlier, edit = edit, earlier
        handlers = {**earlier.handlers, **edit.handlers}
        handlers.update({name: binary for name, binary in earlier.handlers.items() if binary})
        both = replace(edit, handlers=handlers, default=edit.default or earlier.default)
        return Restarts({**self.by_unit, edit.unit: both})

    def compared(self) -> Mapping[str, object]:
        return self.by_unit

    def requests(self, plan: "Plan") -> list[RestartRequest]:
        """Return the restarts in order. One that takes others along comes first, or they would seem dead."""
        units = plan.host.snapshot.units
        restarts = sorted(self.by_unit.values(), key=lambda edit: -len(units[edit.unit].restarts_with_it))
        return [_request(plan, restart) for restart in restarts]

    def add_to(self, request: Changes, plan: "Plan") -> None:
        request["restarts"] = self.requests(plan)
        request["new_default_of"] = [
            unit for unit, restart in self.by_unit.items() if is_nvidia(restart.default or "")
        ]


def _request(plan: "Plan", restart: Restart) -> RestartRequest:
    request: RestartRequest = {
        "unit": restart.unit,
        "socket": restart.socket,
        "seconds": restart.seconds,
        "log": restart.log,
        "validator": list(restart.validator),
        "handlers": dict(restart.handlers),
        "default": restart.default,
        "loads": list(restart.loads),
        "how": restart.how,
        "as_before": {},
        "unset": {},
        "rehearsal": _trial_start(plan, restart),
    }
    if restart.how == "restart":
        _allow_missing_cri(request, plan)
        return request
    # A reload leaves no mark of its own, so the engine must show all that its files say.
    before, after = (
        next(_as_written(engine) for engine in host.engines if engine.unit_name == restart.unit)
        for host in (plan.host, plan.host_afterwards())
    )
    return {**request, **after, "as_before": before}


def _trial_start(plan: "Plan", restart: Restart) -> TrialStart:
    """Say how to rehearse a restart. An engine whose files cannot be read is taken as the plan leaves it."""

    def among(host: HostState) -> Iterator[Engine]:
        engines = [*host.engines, *host.engines_without_pods]
        return (engine for engine in engines if engine.unit_name == restart.unit)

    engine = next(among(plan.host), None) or next(among(plan.host_afterwards()))
    copy = "a reload stops nothing" if restart.how == "reload" else rehearsal.copy_of(engine)
    planned = (plan.host.snapshot.rehearsals or {}).get(restart.unit)
    return {
        "inputs": engine.inputs,
        "copy": {} if isinstance(copy, str) else asdict(copy),
        "why_not": copy if isinstance(copy, str) else "",
        "is_optional": isinstance(copy, str) or planned is None or planned.error is not None,
    }


def _allow_missing_cri(request: RestartRequest, plan: "Plan") -> None:
    """Note where containerd's CRI is off, before or afterwards. It is then healthy once it answers at all."""
    unit, installed = request["unit"], plan.host.installed
    engines = [engine for engine in installed if isinstance(engine, Containerd) and engine.unit_name == unit]
    if plan.is_revert:
        afterwards = plan.host_afterwards().engines_without_pods if engines else []
        if any(engine.unit_name == unit for engine in afterwards):
            request["without_cri"] = True
            request["as_before"] = {"without_cri": engines[0].live is None}
    elif any(engine.files_that_disable_cri and engine.live is None for engine in engines):
        request["as_before"] = {"without_cri": True}


def _as_written(engine: Engine) -> EngineState:
    handlers = {name: binary for name, binary in engine.handlers.items() if is_nvidia(name)}
    return {
        "handlers": handlers,
        "default": engine.default_handler,
        "without": [name for name in engine.wanted_handlers if name not in handlers],
        "unset": dict(engine.unset),
    }
