from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from gpunode.formats import toml, typed
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import places_meant, type_problem
from gpunode.rules.rule import Fault, Rule
from gpunode.rules.toolkit.conflicts import conflicting_rule

MAX_FAULTS = 20  # Per file, because each fix parses the file again. The next run finds the rest.


def _fault(host: HostState, toolkit: Toolkit, key: toml.Key, value: Any, meant: toml.Key) -> Fault:
    line = toml.line_of_key(host.snapshot.text(toolkit.config_path) or "", key)
    where = f"under [{toml.dotted(meant[:-1])}]" if meant[:-1] else "above the first header"
    evidence = (
        f"{toolkit.config_path}:{line}: the toolkit ignores {toml.dotted(key)}. "
        f"It reads {meant[-1]} only {where}."
    )
    if type_problem(meant, value):
        value = typed.boolean(value)
    asked = toolkit_settings.strategy_values(host.settings) | host.settings.toolkit_config
    remove = partial(toolkit_settings.set_values, toolkit, {key: toml.REMOVED})
    if meant in asked or toml.same(toolkit.value(meant), value):
        remedy = "Remove that line; nothing rests on it."
        return Fault(evidence, remedy, remove, "advice", on_request=True, breaks="Nothing.")
    if type_problem(meant, value):
        return Fault(evidence, "Correct it by hand, or through gpu_toolkit_config.")
    if rule := conflicting_rule(host, meant, value):
        return Fault(evidence, f"Remove that line: in its place it would be {rule}.", remove, on_request=True)
    fix = partial(toolkit_settings.set_values, toolkit, {key: toml.REMOVED, meant: value})
    return Fault(evidence, "Move it there, which makes it take effect.", fix, on_request=True)


def check(host: HostState) -> Iterator[Fault]:
    for toolkit in host.toolkits:
        if toolkit.is_operators:
            continue  # The GPU Operator generates that file.
        strays = (
            (key, value, meant[0])
            for key, value in toml.leaves(toolkit.config)
            if key not in host.settings.toolkit_config and (meant := places_meant(key))
        )
        for key, value, place in islice(strays, MAX_FAULTS):
            yield _fault(host, toolkit, key, value, place)


RULE = Rule(
    id="toolkit-config-key-misplaced",
    severity="warning",
    meaning="The toolkit ignores a key of its `config.toml` under the wrong header or with `_` for `-`.",
    breaks="The setting has no effect, and nothing says so.",
    sign="In `config.toml`, the key stands below a header that is not its own, often on the last line.",
    remedy="Move it under its own header; the `accept-` keys go above the first one.",
    avoid="Appending the key with `echo >>`, which puts it into the file's last table.",
    symptoms=('"nvidia-smi": executable file not found in $PATH',),
    fixed="on request",
    check=check,
    parts=("toolkit",),
)
