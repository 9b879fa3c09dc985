from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.model.edits import Edit
from gpunode.model.engines.containerd.config import ConfigFile
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.containerd.mistakes import quoted_booleans
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def _fix(engine: Containerd | Embedded, file: ConfigFile, values: dict[toml.Key, bool]) -> list[Edit]:
    if isinstance(engine, Embedded):
        return engine.set_values(file, values)
    # A bad option of a handler lets containerd start, and then fails each pod. Any other stops it.
    has_loaded_them = any("options" in key for key in values) and file.path not in engine.waiting_inputs
    return [engine.edit(file, values), *(engine.activate({}) if engine.is_down or has_loaded_them else [])]


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        if not isinstance(engine, Containerd | Embedded):
            continue
        for file in engine.config.files:
            if values := quoted_booleans(engine.config, file):
                keys = ", ".join(map(toml.dotted, values))
                evidence = f"{file.path} has a string where containerd wants true or false: {keys}."
                yield Fault(
                    evidence, "Remove the quotes around those values.", partial(_fix, engine, file, values)
                )


RULE = Rule(
    id="containerd-config-wrong-type",
    severity="error",
    meaning="A containerd config file has true or false in quotes.",
    breaks="containerd does not start, or every pod that uses that runtime fails.",
    sign="""`grep -rnE '= *.(true|false).$' /etc/containerd` shows the line.""",
    remedy="Remove the quotes, and restart containerd.",
    avoid="Deleting the line: an unset SystemdCgroup means false, so the pods change their cgroup driver.",
    explains=("runtime-not-running", "cgroup-driver-mismatch"),
    symptoms=(
        "cannot decode TOML string into struct field *SystemdCgroup",
        "failed to load TOML*Can't convert *(string) to bool",
    ),
    vague_symptoms=("Can't convert *(string) to bool", "cannot decode TOML string into struct field"),
    hints=("containerd",),
    fixed="yes",
    check=check,
    parts=("runtime",),
)
