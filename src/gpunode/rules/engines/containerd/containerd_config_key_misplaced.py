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
FATAL = "containerd may not start, since that table takes no such key."


def _fix(engine: Containerd, file: ConfigFile, is_repeat: bool) -> list[Edit]:
    """Write the file with its keys moved up. Under `gpu_fix` the engine already reads it that way."""
    if file.fixes and not engine.serves_pods:
        raise NoSafeFixError("That containerd would run no pods, so nothing could check it. Move it by hand.")
    needs_restart = file.fixes and (engine.is_down or not is_repeat)
    return [engine.edit(file, {}), *(engine.activate({}) if needs_restart else [])]


def _faults(engine: Containerd, file: ConfigFile) -> Iterator[Fault]:
    written = engine.snapshot.parsed(file.path, toml.parse)
    for key in islice(mistakes.stray_keys(written), MAX_FAULTS):
        line = toml.line_of_key(engine.snapshot.text(file.path) or "", key)
        is_fatal = mistakes.stops_containerd(key)
        evidence = (
            f"{file.path}:{line}: {key[-1]} stands below [{toml.dotted(key[:-1])}], so it belongs to that "
            f"table, and containerd {'may not start' if is_fatal else 'ignores it'}."
        )
        if key[-1] in mistakes.NEVER_MOVED:
            remedy = "Remove it. Above the first header, it would start containerd without its containers."
            if key[-1] == "default_runtime_name":
                remedy = "Remove it, and set gpu_default_runtime."
            breaks = FATAL if is_fatal else "The setting has no effect."
            yield Fault(evidence, remedy, severity="error" if is_fatal else None, breaks=breaks)
            continue
        is_repeat = mistakes.moving_up(written)[key[-1:]] == written.get(key[-1])
        yield Fault(
            evidence,
            "Remove it: the one at the top counts."
            if is_repeat
            else "Move it above the first header. Settings that are idle now may then take effect.",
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
    meaning="`version`, `imports` or another top-level key of containerd's stands below a table's header.",
    breaks="containerd takes it for a key of that table, so it reads no imports or the wrong dialect.",
    sign="`containerd config dump` lacks the value, and in the file a `[header]` stands above the key.",
    remedy="Move the key above the first header.",
    avoid="Appending it again with `>>`, which puts it in the last table once more.",
    symptoms=('no runtime for "nvidia" is configured',),
    fixed="on request",
    check=check,
    parts=("runtime",),
)
