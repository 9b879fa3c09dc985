"""Unmasking of what gpunode itself would write, which a host cannot tell from a user's text.

Only this run can make the placeholder of a text, so it can recognise the texts that it already knows.
What is unmasked stays so in the snapshot, and a saved snapshot is then evaluated as the host was.
"""

import contextlib
from functools import cache
from typing import Any

from gpunode.formats import toml
from gpunode.model.containerd_keys.spelling import secrets_of
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot
from gpunode.onhost import outgoing
from gpunode.onhost.encoding import bytes_to_wire, from_wire, to_wire
from gpunode.onhost.redact.masking import PLACEHOLDER, mask, revealed
from gpunode.resources import SHIPPED

FIRST_WITH_ALLOW_LIST = 2
_CDI_DIRECTORIES = ("/etc/cdi/", "/var/run/cdi/", "/run/cdi/")


def own_text(snapshot: Snapshot, path: str, wanted: str) -> str | None:
    """Return the text of a file that gpunode writes whole. It equals `wanted` if the file does."""
    reveal(snapshot, path, mask(path, to_wire(wanted))[1])
    return snapshot.text(path)


def recognise_values(snapshot: Snapshot, settings: Settings) -> None:
    """Unmask the values that the user asked gpunode to set, whose keys may be off the allow-list."""
    for key, value in settings.toolkit_config.items():
        known = mask("config.toml", to_wire(f"{toml.dotted(key)} = {toml.literal(value)}"))[1]
        for path, file in list(snapshot.files.items()) if known else []:
            if "nvidia-container-runtime" in path or key[-1] in (file.content or ""):
                reveal(snapshot, path, known)
    # A name such as a registry's may not read as one. The values of these keys are compared masked.
    names = "".join(f"{toml.dotted(key)} = 0\n" for key in settings.containerd_config)
    hidden = mask("config.toml", names)[1] if names else {}
    for path in list(snapshot.files) if hidden else []:
        reveal(snapshot, path, hidden)


def new_secrets(settings: Settings, before: str | None, after: str | None) -> dict[str, str]:
    """Return the secrets of `gpu_containerd_config` that an edit brings into a file, by placeholder."""
    secrets = secrets_of(settings.containerd_config).items()
    return {name: secret for name, secret in secrets if name in (after or "") and name not in (before or "")}


def lenders(snapshot: Snapshot, before: str | None, after: str | None) -> list[str]:
    """Return the other files from which an edit copied masked values. The host refills from them too."""
    copied = set(PLACEHOLDER.findall(after or "")) - set(PLACEHOLDER.findall(before or ""))
    files = snapshot.files.items()
    return [path for path, file in files if any(name in (file.content or "") for name in copied)]


def recognised(snapshot: Snapshot) -> Snapshot:
    """Unmask the fixed lines of gpunode's templates, and what `nvidia-ctk` would write again."""
    if snapshot.format < FIRST_WITH_ALLOW_LIST:
        snapshot = Snapshot.model_validate(_masked_again(snapshot.model_dump(exclude_unset=True)))
    for part in filter(None, [snapshot, *(node.snapshot for node in snapshot.kind_nodes)]):
        generated: dict[str, str] = {}
        for spec in part.generated_specs.values():
            with contextlib.suppress(OSError):
                generated |= mask("spec.yaml", to_wire(spec.text))[1]
        for path in list(part.files):
            reveal(part, path, generated if path.startswith(_CDI_DIRECTORIES) else _fixed_text(path))
        for file in part.undo.files if part.undo else []:
            known = _fixed_text(file.path)
            file.now, file.then = (text and revealed(text, known) for text in (file.now, file.then))
    return snapshot


def reveal(snapshot: Snapshot, path: str, known: dict[str, str]) -> None:
    """Replace the placeholders in a file with what `known` has for them."""
    file = snapshot.files.get(path)
    if file and file.content:
        file.content = revealed(file.content, known)


def _fixed_text(path: str) -> dict[str, str]:
    return _of_templates(with_values="gpunode" in path)


@cache
def _of_templates(with_values: bool) -> dict[str, str]:
    """Return the templates' placeholders. Values are optional: in a user's file, one may be a password."""
    sources = (path for path in (SHIPPED / "templates").iterdir() if not path.name.startswith("report."))
    lines = [line for path in sources for line in bytes_to_wire(path.read_bytes()).splitlines()]
    text = "\n".join(line for line in lines if with_values or line.startswith("#"))
    return mask(outgoing.OWN_DIRECTORY, text)[1]


def _masked_again(document: dict[str, Any]) -> dict[str, Any]:
    """Mask a snapshot of format 1 by the allow-list. That format hid only what looked like a secret."""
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
    for kind_node in document.get("guests", ()):
        kind_node["snapshot"] = kind_node.get("snapshot") and _masked_again(kind_node["snapshot"])
    outgoing.clean({"snapshot": document}, lambda _: outgoing.echoes_of(texts))
    return {**document, "format": FIRST_WITH_ALLOW_LIST}
