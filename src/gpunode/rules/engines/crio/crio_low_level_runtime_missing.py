import posixpath
from collections.abc import Iterator
from functools import partial

from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.engine import NVIDIA, SYSTEM_DIRECTORIES
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.engines.crio.programs import LOW_LEVEL_RUNTIMES, candidates_of
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit.install import Toolkit
from gpunode.rules.engines.handlers import wanted_handlers
from gpunode.rules.preconditions import require_programs
from gpunode.rules.rule import Fault, Rule


def _fix(host: HostState, toolkit: Toolkit, runtime: str) -> list[Edit]:
    if LOW_LEVEL_RUNTIMES in host.settings.toolkit_config:
        raise NoSafeFixError(
            f"gpu_toolkit_config sets {'.'.join(LOW_LEVEL_RUNTIMES)}, so gpunode does not change that list. "
            f"Add {runtime} to the list in gpu_toolkit_config."
        )
    listed = candidates_of(toolkit)
    # First, so that a runc installed later does not take over; but another engine keeps what it finds now.
    wanted = [runtime, *listed] if len(host.engines) == 1 else [*listed, runtime]
    return toolkit_settings.set_values(toolkit, {LOW_LEVEL_RUNTIMES: wanted})


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines_of(Crio):
        if not (toolkit := host.toolkit_of(engine)):
            continue
        if not wanted_handlers(host, engine) and not any(map(engine.locate, engine.handlers.values())):
            continue  # The GPU Operator's hook or NRI plugin hands no container on.
        listed = host.settings.toolkit_config.get(LOW_LEVEL_RUNTIMES, candidates_of(toolkit))
        if engine.programs.low_level_of(NVIDIA, listed):
            continue
        runtime = engine.programs.runtime_of(engine.config.model)
        if not host.snapshot.live:
            # A tree may hold only configuration, so what the list names is taken to be there.
            directory, name = posixpath.split(runtime or "")
            if not runtime or runtime in listed or (directory in SYSTEM_DIRECTORIES and name in listed):
                require_programs(host, "crun or runc")
        evidence = f"Under CRI-O, {toolkit.binary} finds none of {', '.join(listed) or 'its runtimes'}."
        if runtime is None:
            yield Fault(evidence, "Install crun or runc.")
        else:
            remedy = f"Add CRI-O's {runtime} to {'.'.join(LOW_LEVEL_RUNTIMES)} in {toolkit.config_path}."
            yield Fault(evidence, remedy, partial(_fix, host, toolkit, runtime))


RULE = Rule(
    id="crio-low-level-runtime-missing",
    severity="error",
    meaning="The toolkit finds no crun or runc to start containers with, because CRI-O's copies are not on "
    "the PATH.",
    breaks='Every pod that uses the "nvidia" runtime fails to start.',
    sign="`command -v crun runc` finds nothing, while CRI-O has its own under `/usr/libexec/crio`.",
    remedy="Add the full path of CRI-O's runtime to `nvidia-container-runtime.runtimes` in the toolkit's "
    "`config.toml`.",
    avoid="Linking `docker-runc` to crun, which changes the runtime of every other engine on the toolkit "
    "too.",
    symptoms=("no runtime binary found from candidate list",),
    hints=("crio", "cri-o"),
    fixed="yes",
    check=check,
    parts=("runtime",),
)
