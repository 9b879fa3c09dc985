from collections.abc import Iterator
from functools import partial

from gpunode.model.engine import is_nvidia
from gpunode.model.host_state import HostState
from gpunode.model.toolkit.install import BINARIES, search
from gpunode.rules.engines.handlers import set_and_activate
from gpunode.rules.preconditions import require_programs
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    lacks_toolkit = False
    for engine in host.engines:
        default = engine.default_handler
        has_other_name = host.snapshot.live and engine.defaults_to_toolkit and not is_nvidia(default)
        if has_other_name and not engine.locate(named := engine.handlers[default]):
            yield Fault(
                f"The default runtime of {engine.title} runs {named}, which is not an executable.",
                f"Correct that path in {engine.source}.",
                breaks="Every container that names no runtime fails to start, with or without a GPU.",
            )
        toolkit = host.toolkit_of(engine)
        if toolkit is None or not search(host.snapshot, [toolkit.directory]):
            lacks_toolkit = True
            continue  # That is toolkit-not-installed.
        broken = {
            name: binary
            for name, binary in engine.handlers.items()
            if name in BINARIES and not engine.locate(binary)
        }
        if not broken:
            continue
        repointed = {name: binary for name in broken if (binary := toolkit.binary_for(name))}
        evidence = " ".join(
            f'The "{name}" runtime of {engine.title} names '
            + (f"{binary}, which is not an executable of the toolkit." if binary else "no binary.")
            for name, binary in broken.items()
        )
        if not repointed:
            breaks = "Containers that use that runtime fail to start. The other runtimes work."
            remedy = f"Remove that runtime from {engine.source}, unless you mean to install its binary."
            yield Fault(evidence, remedy, severity="warning", breaks=breaks)
            continue
        installer = host.operator.installer
        remedy = "Point the runtime at " + " and ".join(repointed.values()) + "."
        if toolkit.is_operators or (installer and installer.file_of(engine)):
            remedy += (
                " The GPU Operator may write the old path back, so check toolkit.installDir in its chart."
            )
        yield Fault(evidence, remedy, partial(set_and_activate, engine, repointed), repoints=True)
    if lacks_toolkit:
        require_programs(host, "the toolkit's binaries")


RULE = Rule(
    id="runtime-binary-missing",
    severity="error",
    meaning="An NVIDIA runtime points at a binary that does not exist, or at plain runc.",
    breaks="Containers that use that runtime fail to start. If it is the default, all containers fail.",
    sign="`ls -l` fails on the `BinaryName`, `path` or `runtime_path` that the engine shows for nvidia.",
    remedy="Point the runtime at the binary that exists, or reinstall the toolkit's packages.",
    avoid="Renaming or linking binaries by hand: the runtime and the hook are different programs.",
    symptoms=(
        "fork/exec *nvidia-container-runtime: no such file or directory",
        'exec: "nvidia-container-runtime": executable file not found in $PATH',
        "invalid runtime_path for runtime 'nvidia",
        "nvidia-container-runtime did not terminate successfully",
        '"nvidia-container-runtime-hook": executable file not found in $PATH',
    ),
    hints=("exit status 127",),
    fixed="yes",
    check=check,
    parts=("runtime",),
)
