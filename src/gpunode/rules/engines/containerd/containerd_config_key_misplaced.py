from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from gpunode.formats import toml
from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.engines.containerd import mistakes
from gpunode.model.engines.containerd.config import ConfigFile
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.containerd.state import KEY_MISPLACED
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule

MAX_FAULTS = 20  # Per file, because each fault reads the file again.
FATAL = "containerd may not start, because that table does not accept the key."


def _fix(engine: Containerd, file: ConfigFile, is_repeat: bool) -> list[Edit]:
    """Write the file with its keys moved up. Under `gpu_fix` the engine already reads it that way."""
    if file.fixes and not engine.serves_pods:
        raise NoSafeFixError(
            "This containerd would run no pods, so gpunode could not check the change. Move the key above "
            f"the first header of {file.path} by hand."
        )
    needs_restart = file.fixes and (engine.is_down or not is_repeat)
    return [engine.edit(file, {}), *(engine.activate({}) if needs_restart else [])]


def _faults(engine: Containerd, file: ConfigFile) -> Iterator[Fault]:
    written = engine.snapshot.parsed(file.path, toml.parse)
    for key in islice(mistakes.stray_keys(written), MAX_FAULTS):
        line = toml.line_of_key(engine.snapshot.text(file.path) or "", key)
        is_fatal = mistakes.stops_containerd(key)
        evidence = (
            f"{key[-1]} in {file.path}:{line} is below [{toml.dotted(key[:-1])}], so it belongs to that "
            f"table, and containerd {'may not start' if is_fatal else 'ignores it'}."
        )
        if key[-1] in mistakes.NEVER_MOVED:
            remedy = (
                "Remove that line. If you moved it above the first header, containerd would start without "
                "its containers."
            )
            if key[-1] == "default_runtime_name":
                remedy = "Remove that line, and set gpu_default_runtime instead."
            breaks = FATAL if is_fatal else "The setting has no effect."
            yield Fault(evidence, remedy, severity="error" if is_fatal else None, breaks=breaks)
            continue
        is_repeat = mistakes.moving_up(written)[key[-1:]] == written.get(key[-1])
        yield Fault(
            evidence,
            f"Remove that line. containerd uses the {key[-1]} at the top of the file."
            if is_repeat
            else f"Move {key[-1]} above the first header. Settings that containerd ignores now may then "
            "take effect.",
            partial(_fix, engine, file, is_repeat),
            "error" if is_fatal else "advice" if is_repeat else None,
            on_request=True,
            breaks=FATAL if is_fatal else "Nothing." if is_repeat else None,
        )


def check(host: HostState) -> Iterator[Fault]:
    for engine in [*host.engines, *host.engines_without_pods]:
        if isinstance(engine, Containerd):
            for file in engine.config.files:
                yield from _faults(engine, file)
        elif isinstance(engine, Embedded) and engine in host.engines:
            for file in engine.config.files:
                fix = partial(engine.set_values, file, mistakes.moving_up(file.data))
                for fault in _faults(engine.containerd, file):
                    yield replace(fault, fix=fix if fault.fix else None)


RULE = Rule(
    id=KEY_MISPLACED,
    severity="warning",
    meaning="A top-level key of containerd, such as `version` or `imports`, is below a table header.",
    breaks="containerd reads the key as part of that table, so it may skip imports or assume the wrong "
    "config version.",
    sign="`containerd config dump` lacks the value, and in the file a `[header]` stands above the key.",
    remedy="Move the key above the first header.",
    avoid="Appending it again with `>>`, which puts it in the last table once more.",
    symptoms=('no runtime for "nvidia" is configured',),
    fixed="on request",
    check=check,
    parts=("runtime",),
)
