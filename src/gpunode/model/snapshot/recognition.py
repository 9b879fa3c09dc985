"""Unmasks what gpunode itself would write, which a host cannot tell from a user's text.

Only this run can make the placeholder of a text, so it can recognise the texts that it already knows.
What is unmasked stays so in the snapshot, and a saved one is then judged as the host was.
"""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from gpunode.formats import toml
from gpunode.model.snapshot.model import Snapshot
from gpunode.onhost import outgoing
from gpunode.onhost.encoding import bytes_to_wire, from_wire, to_wire
from gpunode.onhost.redact.masking import PLACEHOLDER, mask, revealed
from gpunode.resources import SHIPPED

FIRST_WITH_ALLOW_LIST = 2
_CDI_DIRECTORIES = ("/etc/cdi/", "/var/run/cdi/", "/run/cdi/")


def own_text(snapshot: Snapshot, path: str, wanted: str) -> str | None:
    """The text of a file that gpunode writes whole. It equals `wanted` if the file does."""
    _reveal(snapshot, path, mask(path, to_wire(wanted))[1])
    return snapshot.text(path)


def recognise_values(snapshot: Snapshot, values: Mapping[toml.Key, Any]) -> None:
    """Those that the user asked gpunode to set, under keys that it may not know."""
    for key, value in values.items():
        known = mask("config.toml", to_wire(f"{toml.dotted(key)} = {toml.literal(value)}"))[1]
        for path, file in list(snapshot.files.items()) if known else []:
            if "nvidia-container-runtime" in path or key[-1] in (file.content or ""):
                _reveal(snapshot, path, known)


def lenders(snapshot: Snapshot, before: str | None, after: str | None) -> list[str]:
    """The other files from which an edit has copied masked values. The host refills it from them too."""
    copied = set(PLACEHOLDER.findall(after or "")) - set(PLACEHOLDER.findall(before or ""))
    return [
        path for path, file in snapshot.files.items() if any(one in (file.content or "") for one in copied)
    ]


def recognised(snapshot: Snapshot) -> Snapshot:
    """With the fixed lines of gpunode's templates, and with what `nvidia-ctk` would write again."""
    if snapshot.format < FIRST_WITH_ALLOW_LIST:
        snapshot = Snapshot.model_validate(_masked_again(snapshot.model_dump(exclude_unset=True)))
    for one in _with_kind_nodes(snapshot):
        generated: dict[str, str] = {}
        for spec in one.generated_specs.values():
            with contextlib.suppress(OSError):
                generated |= mask("spec.yaml", to_wire(spec.text))[1]
        for path in list(one.files):
            _reveal(one, path, generated if path.startswith(_CDI_DIRECTORIES) else _fixed_text(path))
        for file in one.undo.files if one.undo else []:
            known = _fixed_text(file.path)
            file.now, file.then = (text and revealed(text, known) for text in (file.now, file.then))
    return snapshot


def _with_kind_nodes(snapshot: Snapshot) -> Iterator[Snapshot]:
    yield snapshot
    yield from filter(None, (guest.snapshot for guest in snapshot.kind_nodes))


def _reveal(snapshot: Snapshot, path: str, known: dict[str, str]) -> None:
    file = snapshot.files.get(path)
    if file and file.content:
        file.content = revealed(file.content, known)


def _fixed_text(path: str) -> dict[str, str]:
    return _of_templates(with_values="gpunode" in path)


@cache
def _of_templates(with_values: bool) -> dict[str, str]:
    """In a file that is not gpunode's own, a value that is also in a template may still be a password."""
    sources = (path for path in (SHIPPED / "templates").iterdir() if not path.name.startswith("report."))
    lines = [line for path in sources for line in bytes_to_wire(path.read_bytes()).splitlines()]
    return mask(
        outgoing.OWN_DIRECTORY, "\n".join(line for line in lines if with_values or line.startswith("#"))
    )[1]


def _masked_again(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 hid only what looked like a secret."""
    texts: dict[str, str] = {}

    def again(path: str, holder: dict[str, Any], key: str) -> None:
        if holder.get(key):
            texts[path] = to_wire(from_wire(holder[key]))
            try:
                holder[key] = mask(path, texts[path])[0]
            except OSError as error:
                holder.update({key: None, "error": error.strerror})

    for path, program in document["programs"].items():
        program["script"] = from_wire(mask(path, to_wire(program.get("script", "")))[0])
    for file in (document.get("undo") or {}).get("files", ()):
        again(file["path"], file, "then")
        again(file["path"], file, "now")
    for path, file in document["files"].items():
        again(path, file, "content")
    for guest in document.get("guests", ()):
        guest["snapshot"] = guest.get("snapshot") and _masked_again(guest["snapshot"])
    outgoing.clean({"snapshot": document}, lambda _: outgoing.echoes_of(texts))
    return {**document, "format": FIRST_WITH_ALLOW_LIST}
