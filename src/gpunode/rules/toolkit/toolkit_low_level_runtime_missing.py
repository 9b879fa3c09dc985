import posixpath
from collections.abc import Iterator
from functools import partial

from gpunode.model.access.toolkit_use import uses
from gpunode.model.engine import SYSTEM_DIRECTORIES, Engine
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.engines.crio.programs import LOW_LEVEL_RUNTIMES, candidates_of
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule

PLAIN = {"runc", "docker-runc", "crun"}


def _finds(engine: Engine, name: str) -> bool:
    directories = [""] if "/" in name else [*engine.search_path, *SYSTEM_DIRECTORIES]
    paths = (posixpath.normpath(f"{directory}/{name.lstrip('/')}") for directory in directories)
    return any(engine.snapshot.program(path).executable for path in paths)


def check(host: HostState) -> Iterator[Fault]:
    for use in uses(host):
        listed = candidates_of(use.toolkit)
        if "runc" in listed:
            continue  # Each engine but CRI-O has a runc on its PATH, if only in a directory added at start.
        engines = [engine for engine in use.engines if not isinstance(engine, Crio)]
        if lost := [engine.name for engine in engines if not any(_finds(engine, name) for name in listed)]:
            yield Fault(
                f"{use.stated(LOW_LEVEL_RUNTIMES)}, but none of those programs is on the PATH of "
                f"{' and '.join(lost)}.",
                'Add runc to that list. The "nvidia" runtime then starts containers with runc.',
                partial(use.set, {LOW_LEVEL_RUNTIMES: [*listed, "runc"]}),
                # Any other runtime may be a sandbox, which runc must not replace unasked.
                on_request=not PLAIN.issuperset(map(posixpath.basename, listed)),
            )


RULE = Rule(
    id="toolkit-low-level-runtime-missing",
    severity="error",
    meaning="None of the `runtimes` in the toolkit's `config.toml` is installed.",
    breaks="Every container on the nvidia runtime fails, with or without a GPU.",
    sign="`nvidia-container-runtime list` fails with the list that it tried.",
    remedy="Add `runc` to the list, or install one of the listed runtimes.",
    avoid="Linking the missing name to `nvidia-container-runtime`, which then calls itself endlessly.",
    symptoms=("no runtime binary found from candidate list", "at least one runtime candidate must be"),
    fixed="yes; on request if the list names a sandbox",
    needs="host",
    explains=("container-without-gpu",),
    check=check,
    parts=("toolkit",),
)
