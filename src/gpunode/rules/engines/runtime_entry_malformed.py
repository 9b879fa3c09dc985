from collections.abc import Iterator
from functools import partial

from gpunode.model.edits import Edit
from gpunode.model.engine import NVIDIA, RUNC_SHIM, may_be_toolkit
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.containerd.handlers import SHIMS_OF_1X
from gpunode.model.host_state import HostState
from gpunode.model.toolkit.install import PACKAGED_BINARY
from gpunode.rules.engines.handlers import set_and_activate
from gpunode.rules.rule import Fault, Rule


def _fix(engine: Containerd | Embedded, in_file: bool, running: bool) -> list[Edit]:
    edits = engine.set_shim(NVIDIA) if in_file else []
    return edits + (engine.activate({NVIDIA: ""}) if running else [])


def _meant_binary(host: HostState, engine: Containerd | Embedded) -> str | None:
    if engine.locate(engine.handlers[NVIDIA]):
        return engine.handlers[NVIDIA]
    toolkit = host.toolkit_of(engine)
    if toolkit and engine.locate(toolkit.binary):
        return toolkit.binary
    if host.snapshot.live:
        return None
    # A tree may hold only configuration.
    names = [engine.handlers[NVIDIA], *engine.containerd.binary_names_of(NVIDIA).values()]
    return next((name for name in names if may_be_toolkit(name)), PACKAGED_BINARY)


def _binary_faults(host: HostState, engine: Containerd | Embedded) -> Iterator[Fault]:
    if NVIDIA not in engine.handlers or (meant := _meant_binary(host, engine)) is None:
        return
    names, in_force = engine.containerd.binary_names_of(NVIDIA), engine.handlers[NVIDIA]
    fix = partial(set_and_activate, engine, {NVIDIA: meant})
    if len(set(names.values())) > 1:
        works = engine.config.knows_release and in_force == meant
        written = " and ".join(f"{key} = {value}" for key, value in names.items())
        yield Fault(
            f'The "nvidia" runtime has {written}. containerd 1.x uses the first, and 2.x uses the last.',
            f"Set each of those keys to {meant}.",
            fix,
            "warning" if works else None,
            on_request=works,
            breaks="Nothing now. The other major version of containerd would run the other binary."
            if works
            else None,
        )
    elif not may_be_toolkit(in_force) and not engine.locate(meant):  # Else it is runtime-binary-missing.
        evidence = (
            'The "nvidia" runtime runs plain runc, because no BinaryName in its options names the toolkit.'
        )
        yield Fault(evidence, f"Set BinaryName to {meant}.", fix)


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        if not isinstance(engine, Containerd | Embedded):
            continue
        live = engine.live.handlers.get(NVIDIA) if engine.live else None
        written = engine.containerd.shim_of(NVIDIA)
        in_file = NVIDIA in engine.handlers and not engine.containerd.has_shim(written)
        running = live is not None and not engine.containerd.has_shim(live.shim)
        if in_file or running:
            shim = live.shim if live and running else written
            fault = f"the runtime_type {shim}, which containerd 2 lacks" if shim else "no runtime_type"
            fix = partial(_fix, engine, in_file, running)
            yield Fault(f'The "nvidia" runtime has {fault}.', f"Set its runtime_type to {RUNC_SHIM}.", fix)
        elif written in SHIMS_OF_1X:
            yield Fault(
                f'The "nvidia" runtime uses {written}, which containerd 2 lacks.',
                f"Set its runtime_type to {RUNC_SHIM} before you upgrade containerd.",
                severity="advice",
                breaks='Nothing now. On containerd 2, pods that use the "nvidia" runtime will not start.',
            )
        yield from _binary_faults(host, engine)
        if engine.containerd.default_is_undeclared and not host.settings.default_runtime:
            yield Fault(
                f"default_runtime_name is {engine.default_handler}, but no runtime with that name is "
                "declared.",
                "Correct default_runtime_name before containerd restarts.",
                breaks="After containerd's next start, CRI does not load and no pod starts.",
            )


RULE = Rule(
    id="runtime-entry-malformed",
    severity="error",
    meaning='The "nvidia" runtime has a wrong `runtime_type` or `BinaryName`, or the default runtime is '
    "not declared.",
    breaks='Pods that use the "nvidia" runtime do not start, or start without their GPUs.',
    sign="In `crictl info`, nvidia's runtimeType is not io.containerd.runc.v2, or its options name runc.",
    remedy="Make the entry a copy of runc's, with one BinaryName that names nvidia-container-runtime.",
    avoid="Linking a missing shim or runc to another program, which hides the fault until an upgrade.",
    symptoms=(
        "container.Runtime.Name must be set",
        "no corresponding runtime configured",
        'runtime "io.containerd.runc.v1" binary not installed',
        "conmon executable file not found in $PATH",
    ),
    fixed="yes; on request for a second BinaryName that is not in force",
    check=check,
    parts=("runtime",),
)
