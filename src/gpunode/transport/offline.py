"""Transports that need no host: a tree of files, and a saved snapshot."""

import json
from pathlib import Path
from typing import Any

from gpunode.errors import HostError
from gpunode.onhost import main
from gpunode.onhost.protocol import Reply, Request
from gpunode.onhost.system.tree import Tree
from gpunode.transport.base import Transport
from gpunode.transport.documents import MAX_DOCUMENT_BYTES, decode


class TreeTransport(Transport):
    """A transport that answers requests in this process, from a tree of files."""

    is_live = False

    def __init__(self, root: Path) -> None:
        self._root = root

    def request(self, request: Request) -> Reply:
        return main.answer(Tree(str(self._root)), json.loads(json.dumps(request)), probe="")


class SavedTransport(Transport):
    """A transport that answers every request with one saved snapshot."""

    is_live = False

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document

    def request(self, request: Request) -> Reply:
        return {"snapshot": self._document, "saved": True}


def read_snapshot_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_DOCUMENT_BYTES + 1))
    except OSError as error:
        raise HostError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise HostError(f"{path} is not a gpunode snapshot: {error}") from None
