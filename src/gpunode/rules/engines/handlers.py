"""What several rules need to know about an engine's nvidia handlers."""

from collections.abc import Mapping

from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.engine import NVIDIA, Engine
from gpunode.model.node import HostState
from gpunode.rules.containers import failures


def wanted_handlers(host: HostState, engine: Engine) -> tuple[str, ...]:
    installer = host.operator.installer
    return () if installer and installer.needs_no_handler(engine) else engine.wanted_handlers


def is_needed(host: HostState, engine: Engine, handler: str) -> bool:
    """Whether its lack is worth a restart. That of nvidia is, and that of another if a pod names it."""
    named = [one.unknown_handler for one in failures.current(host) if one.engine is engine]
    return handler in (NVIDIA, engine.default_handler, *named, *(one.handler for one in engine.workloads))


def missing_handlers(host: HostState, engine: Engine) -> dict[str, str]:
    """Those that the next start would not give, each with the binary that it should have."""
    toolkit = host.toolkit_of(engine)
    return {
        name: binary
        for name in wanted_handlers(host, engine)
        if toolkit and name not in engine.handlers and (binary := toolkit.binary_for(name))
    }


def _refuse_leftover(host: HostState, engine: Engine) -> None:
    toolkit = host.toolkit_of(engine)
    if toolkit and host.operator.is_left_over(toolkit):
        raise NoSafeFixError(
            f"{toolkit.directory} is left over from the GPU Operator, so nothing is built on it. "
            "Move to the nvidia-container-toolkit package first."
        )


def refuse_new_handler(host: HostState, engine: Engine) -> None:
    """Raises where it would compete with the GPU Operator's, or rest on what that left behind."""
    _refuse_leftover(host, engine)
    if host.operator.installer:
        host.operator.installer.refuse_new_handler(engine)


def refuse_default(host: HostState, engine: Engine, is_wanted: bool) -> None:
    """Raises where the GPU Operator would set it back, or every pod would rest on what that left behind."""
    if is_wanted:
        _refuse_leftover(host, engine)
    if host.operator.installer:
        host.operator.installer.refuse_default(engine, is_wanted)


def set_and_activate(engine: Engine, binaries: Mapping[str, str]) -> list[Edit]:
    edits = engine.set_handlers(binaries)
    live = engine.live
    if live and all(
        name in live.handlers and live.handlers[name].binary == binaries[name] for name in binaries
    ):
        return edits  # It runs that way already; only its next start would have lost them.
    return [*edits, *engine.activate(binaries)]
