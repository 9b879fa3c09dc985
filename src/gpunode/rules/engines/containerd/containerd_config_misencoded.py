from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from gpunode.formats import toml
from gpunode.model.edits import Edit, SetToml
from gpunode.model.engines.containerd.config import ConfigFile
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.host_state import HostState
from gpunode.onhost import encoding
from gpunode.rules.rule import Fault, Rule


@dataclass(frozen=True)
class SaveAsUtf8(SetToml):
    def apply(self, text: str | None) -> str | None:
        return toml.as_plain_utf_8(text or "")


def _fix(engine: Containerd, file: ConfigFile) -> list[Edit]:
    edit = SaveAsUtf8(file.path, {}, validator=engine.edit(file, {}).validator)
    return [edit, *(engine.activate({}) if engine.is_down and engine.config.merges_deeply else [])]


def check(host: HostState) -> Iterator[Fault]:
    for engine in [*host.engines, *host.engines_without_pods]:
        if not isinstance(engine, Containerd):
            continue
        is_refused = engine.config.merges_deeply
        for file in engine.config.files:
            text = host.snapshot.text(file.path) or ""
            causes = ["starts with a byte-order mark"] if encoding.mark_of(text) else []
            if line := encoding.line_not_utf_8(text):
                causes.append(f"has a byte that is not UTF-8 in line {line}")
            if not causes:
                continue
            remedy = "Save the file as UTF-8 with no byte-order mark. No value changes."
            if in_value := encoding.line_not_utf_8(toml.as_plain_utf_8(text)):
                remedy = (
                    "Save the file as UTF-8 by hand, because converting it changes the value in line "
                    f"{in_value}."
                )
            elif line:
                remedy += r" In comments, the fix spells each byte that is not UTF-8 as \xNN."
            yield Fault(
                f"{file.path} {' and '.join(causes)}. containerd 2 does not start with such a file, "
                "although 1.x does.",
                remedy,
                None if in_value else partial(_fix, engine, file),
                None if is_refused else "advice" if engine.config.knows_release else "warning",
                on_request=not is_refused,
                breaks=None if is_refused else "Nothing on containerd 1.x. containerd 2 will not start.",
            )


RULE = Rule(
    id="containerd-config-misencoded",
    severity="error",
    meaning="A containerd config file has a byte-order mark or bytes that are not UTF-8, which 2.x refuses.",
    breaks="containerd 2 does not start.",
    sign="`file /etc/containerd/config.toml` says `with BOM` or `ISO-8859`.",
    remedy="Save the file as UTF-8 with no byte-order mark.",
    avoid="Replacing the file with `containerd config default`, which loses every setting.",
    symptoms=(
        "failed to load TOML*invalid character at start of key",
        "failed to load TOML*invalid UTF-8 character",
    ),
    vague_symptoms=("toml: invalid character at start of key", "toml: invalid UTF-8 character in comment"),
    explains=("runtime-not-running",),
    fixed="yes",
    check=check,
    parts=("runtime",),
)
