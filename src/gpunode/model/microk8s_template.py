"""MicroK8s's containerd template: TOML only once its `${...}` placeholders are filled in."""

import re
from dataclasses import dataclass

from gpunode.errors import BadFileError
from gpunode.formats import toml, toml_edit
from gpunode.model.edits import SetToml
from gpunode.model.engine import RUNC_SHIM

SNAP, SNAP_DATA = "/snap/microk8s/current", "/var/snap/microk8s/current"
DEFAULT_RUNTIME = "${RUNTIME}"
# The only ones that MicroK8s fills in. It names the revision where these say `current`.
VALUES = {
    "SNAP": SNAP,
    "SNAP_DATA": SNAP_DATA,
    "SNAPSHOTTER": "overlayfs",
    "RUNTIME": "runc",
    "RUNTIME_TYPE": RUNC_SHIM,
}

_PLACEHOLDER = re.compile(rf"\$\{{({'|'.join(VALUES)})\}}")
_STAND_IN = re.compile(r"gpunode-placeholder-([A-Z_]+)-")  # Valid in a bare key as in a string.
# What differs from host to host, and the same as in `VALUES`.
_VARIANTS = (
    (r"(/snap/microk8s/)x?\d+", r"\1current"),
    (r"io\.containerd\.runc\.v1", RUNC_SHIM),
    (r"\bnative\b", "overlayfs"),
)


def render(template: str) -> str:
    return _PLACEHOLDER.sub(lambda found: VALUES[found[1]], template)


def is_source_of(template: str, generated: str) -> bool:
    """Return whether the template renders to `generated`. A masked value with a `${...}` gives False."""
    if template.count("\n") != generated.count("\n"):
        return False
    return all(
        _plain(render(line)) == _plain(made) if _PLACEHOLDER.search(line) else line == made
        for line, made in zip(template.split("\n"), generated.split("\n"), strict=True)
    )


def _plain(line: str) -> str:
    for pattern, usual in _VARIANTS:
        line = re.sub(pattern, usual, line)
    return line


def can_be_checked_unrendered(template: str) -> bool:
    """Return whether containerd can load the template with its placeholders still in it."""
    try:
        imports = toml.parse(template).get("imports", [])
    except BadFileError:
        return False
    return not _PLACEHOLDER.search(str(imports))


@dataclass(frozen=True)
class SetInTemplate(SetToml):
    """An edit of the template, whose keys are those of the rendered file."""

    def apply(self, text: str | None) -> str | None:
        template = text or ""
        wanted = toml.parse(render(toml_edit.set_values(render(template), self.values)))
        disguised = _PLACEHOLDER.sub(r"gpunode-placeholder-\1-", template)
        result = _STAND_IN.sub(r"${\1}", toml_edit.set_values(disguised, self.values))
        if _STAND_IN.search(template) or not _gives(result, wanted):
            key = toml.dotted(next(iter(self.values)))
            raise BadFileError(f"{key} cannot be set without disturbing a placeholder; set it by hand")
        return result


def _gives(template: str, wanted: toml.Table) -> bool:
    try:
        return toml.parse(render(template)) == wanted
    except BadFileError:
        return False
