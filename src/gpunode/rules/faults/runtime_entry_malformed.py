from collections.abc import Iterator
from functools import partial

from gpunode.edits import Edit
from gpunode.rules.rule import Fault, Rule
from gpunode.runtimes.containerd import Containerd
from gpunode.runtimes.embedded import Embedded
from gpunode.runtimes.engine import NVIDIA, RUNC_SHIM
from gpunode.runtimes.node import Node


def _cure(engine: Containerd | Embedded, in_file: bool, running: bool) -> list[Edit]:
    edits = engine.set_shim(NVIDIA) if in_file else []
    return edits + (engine.activate({NVIDIA: ""}) if running else [])


def check(node: Node) -> Iterator[Fault]:
    for engine in node.engines:
        if not isinstance(engine, Containerd | Embedded):
            continue
        live = engine.live.handlers.get(NVIDIA) if engine.live else None
        in_file = NVIDIA in engine.handlers and not engine.has_shim(engine.shim_of(NVIDIA))
        running = live is not None and not engine.has_shim(live.shim)
        if in_file or running:
            shim = live.shim if live and running else engine.shim_of(NVIDIA)
            fault = f"the runtime_type {shim}, which containerd 2 lacks" if shim else "no runtime_type"
            cure = partial(_cure, engine, in_file, running)
            yield Fault(f"The nvidia handler has {fault}.", f"Use {RUNC_SHIM}.", cure)
        if engine.default_is_undeclared and not node.settings.default_runtime:
            yield Fault(
                f"default_runtime_name is {engine.default_handler}, which no table declares.",
                "Correct it before containerd restarts: its CRI plugin would not load.",
            )


RULE = Rule(
    id="runtime-entry-malformed",
    severity="error",
    meaning="The nvidia handler has no usable `runtime_type`, or the default runtime is not declared.",
    symptoms=("container.Runtime.Name must be set", "no corresponding runtime configured"),
    check=check,
)
