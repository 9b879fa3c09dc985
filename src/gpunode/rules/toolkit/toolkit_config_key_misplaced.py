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
        f"The toolkit ignores {toml.dotted(key)} at {toolkit.config_path}:{line}. It reads {meant[-1]} only "
        f"{where}."
    )
    if type_problem(meant, value):
        value = typed.boolean(value)
    asked = toolkit_settings.strategy_values(host.settings) | host.settings.toolkit_config
    remove = partial(toolkit_settings.set_values, toolkit, {key: toml.REMOVED})
    if meant in asked or toml.same(toolkit.value(meant), value):
        remedy = f"Remove line {line} of {toolkit.config_path}, which nothing depends on."
        return Fault(evidence, remedy, remove, "advice", on_request=True, breaks="Nothing fails.")
    if type_problem(meant, value):
        return Fault(
            evidence,
            f"Edit {toolkit.config_path} by hand: write {meant[-1]} {where}, with a value of the right type.",
        )
    if rule := conflicting_rule(host, meant, value):
        return Fault(
            evidence,
            f"Remove line {line} of {toolkit.config_path}. In the right place, its value would cause {rule}.",
            remove,
            on_request=True,
        )
    fix = partial(toolkit_settings.set_values, toolkit, {key: toml.REMOVED, meant: value})
    return Fault(
        evidence,
        f"Move the setting to {meant[-1]} {where}. The setting then takes effect.",
        fix,
        on_request=True,
    )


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
    meaning="The toolkit ignores a key in its `config.toml` that is under the wrong header, or has `_` "
    "instead of `-`.",
    breaks="The setting has no effect, and the toolkit does not warn about it.",
    sign="In `config.toml`, the key is below the header of another table, often on the last line.",
    remedy="Move the key under the right header. The `accept-` keys go above the first header.",
    avoid="Appending the key with `echo >>`, which puts it into the file's last table.",
    symptoms=('"nvidia-smi": executable file not found in $PATH',),
    fixed="on request",
    check=check,
    parts=("toolkit",),
)
