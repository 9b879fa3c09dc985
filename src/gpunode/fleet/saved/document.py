"""The file of a saved plan, which is JSON for a person to read and is never trusted."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from gpunode.errors import GpunodeError
from gpunode.resources import own_version
from gpunode.transport.documents import MAX_DOCUMENT_BYTES, decode

FORMAT = 1
MARK = "gpunode_plan"  # The key that says what the file is. Its value is the format.
PLAN_AGAIN = "Make a new plan."


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class Action(_Part):
    """A change, a restart or a step of a package fix."""

    kind: str
    subject: str
    detail: str = ""
    diff: list[str] = []


class Interruption(_Part):
    subject: str
    cause: str
    stops_workloads: bool
    workloads: list[str] = []


class SavedHost(_Part):
    """One host's plan. It has no checksum of a host's file, which would confirm a guessed password."""

    unread: bool = False
    settings: dict[str, Any] = {}
    from_inventory: list[str] = []  # The settings that were given too, but whose values are not saved.
    fixes: list[str] = []  # The ids of rules.
    actions: list[Action] = []
    interruptions: list[Interruption] = []
    inputs: dict[str, float | None] = {}  # When someone else last changed each file. None if it is absent.
    journals: dict[str, int] = {}  # The revision of the host's, and of those of its kind nodes.
    machines: dict[str, str] = {}  # What tells the host, and each kind node, from another of its name.


class _Document(_Part):
    gpunode_plan: int
    gpunode_version: str
    hosts: dict[str, SavedHost]

    @property
    def checksum(self) -> str:
        """A hash of the content, however the JSON is laid out. It shows damage, and is no signature."""
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()


def encoded(hosts: Mapping[str, SavedHost]) -> bytes:
    """Return the file for these hosts. It is ASCII, so no text from a host can hide a line from a reader."""
    document = _Document(
        gpunode_plan=FORMAT, gpunode_version=own_version(), hosts=dict(sorted(hosts.items()))
    )
    content = {**document.model_dump(exclude_defaults=True), "checksum": document.checksum}
    return json.dumps(content, indent=2).encode() + b"\n"


def read(path: str) -> dict[str, SavedHost]:
    """Return the hosts of a saved plan. Raise `GpunodeError` unless this gpunode wrote it as it is."""
    content = _json_in(path)
    found, version = content.get(MARK), content.get("gpunode_version")
    if not isinstance(found, int):
        raise GpunodeError(f"{path} is not a saved plan: it was not written by `gpunode plan --out`.")
    if found != FORMAT or (isinstance(version, str) and version != own_version()):
        raise GpunodeError(
            f"{path} is a plan of format {found} from gpunode {version}, but this is gpunode "
            f"{own_version()}, with format {FORMAT}. Apply it with the gpunode that made it, or plan again."
        )
    checksum = content.pop("checksum", None)
    try:
        document = _Document.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise GpunodeError(f"{path} is damaged at {where}: {first['msg']}. {PLAN_AGAIN}") from None
    if checksum != document.checksum:
        raise GpunodeError(f"{path} is damaged or was edited: its checksum does not match. {PLAN_AGAIN}")
    return document.hosts


def _json_in(path: str) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
        content = decode(data)
        json.loads(data, object_pairs_hook=_refuse_repeats)
    except OSError as error:
        raise GpunodeError(f"The saved plan {path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise GpunodeError(f"{path} is damaged, or is not a saved plan: {error}.") from None
    return content


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    """A reviewer might read the first of two equal keys, whereas the last one counts."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
