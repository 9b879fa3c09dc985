from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.model.edits import Edit
from gpunode.model.engine import NVIDIA, is_nvidia
from gpunode.model.engines.crio.config import type_of
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.host_state import HostState
from gpunode.rules.preconditions import require_programs
from gpunode.rules.rule import Fault, Rule


def _fix(engine: Crio, handler: str, values: toml.Table) -> list[Edit]:
    edits, live = engine.set_keys(handler, values), engine.live
    if live and handler in live.handlers and engine.source in engine.waiting_inputs:
        return edits  # CRI-O has not loaded the flaw; only its next start needed fixing.
    return edits + engine.activate({})


def _corrections(engine: Crio, handler: str) -> toml.Table:
    """Return the values that would fix the handler's entry; empty if a live host has no monitor at all."""
    config, entry = engine.config, engine.config.entry(handler)
    wanted = engine.programs.working_monitor() or ({} if engine.snapshot.live else {"runtime_type": "oci"})
    written = {**entry, "runtime_type": type_of(entry)}
    values = {key: value for key, value in wanted.items() if written.get(key) != value}
    # The handler must find the state of its own running pods or else, as the default, of those it takes over.
    inherited = config.entry(config.model).get("runtime_root") if handler == config.default else None
    own = (pod.runtime_root for pod in engine.workloads if pod.runtime == entry.get("runtime_path"))
    if values and (root := next(own, inherited)) and not entry.get("runtime_root"):
        values["runtime_root"] = root
    return values


def _of_handler(engine: Crio, handler: str) -> Iterator[Fault]:
    if (flaw := engine.programs.flaw_of(handler)) is None:
        return
    evidence = f'The "{handler}" runtime of CRI-O has {flaw}.'
    if values := _corrections(engine, handler):
        remedy = ", ".join(f"{key} = {toml.literal(value)}" for key, value in values.items())
        yield Fault(evidence, f"Set {remedy}.", partial(_fix, engine, handler, values))
    elif engine.snapshot.live:  # A tree may hold only configuration.
        yield Fault(evidence, "Install conmon, and set monitor_path to its path.")


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines_of(Crio):
        ours = [*filter(is_nvidia, engine.handlers)]
        for handler in ours:
            yield from _of_handler(engine, handler)
        for subject, blocker in engine.start_blockers().items():
            if subject not in (NVIDIA, *ours):  # Those have fixes, here or in other rules.
                yield Fault(f"CRI-O would not start: {blocker}.", "Correct that before CRI-O restarts.")
        require_programs(host, "the monitors that CRI-O's runtimes name")


RULE = Rule(
    id="crio-entry-malformed",
    severity="error",
    meaning="A CRI-O runtime lacks a monitor or a usable `runtime_type`, or the default runtime is not "
    "declared.",
    breaks="CRI-O does not come back from its next restart.",
    sign="In `crio config`, the nvidia table lacks the `monitor_path` that the default runtime's has.",
    remedy="Copy `monitor_path` and `runtime_type` from a runtime that works, and restart CRI-O.",
    avoid="Emptying `crio.conf.d`, which also holds the package's paths to crun and conmon.",
    symptoms=(
        '"conmon": executable file not found in $PATH',
        "failed to translate monitor fields for runtime nvidia",
        'default_runtime set to "*", but no runtime entry table',
    ),
    hints=("crio", "cri-o", "monitor_path"),
    fixed="yes",
    check=check,
    explains=("runtime-not-running",),
    parts=("runtime",),
)
