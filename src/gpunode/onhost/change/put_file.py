"""Puts a bootstrap's files in place: each is staged beside its path for root alone, checked, and renamed."""

import base64
import contextlib
import fcntl
import hashlib
import os
from typing import IO, Any, Dict, Iterator

from ..failure import Failure
from ..system import durable
from ..system.commands import run
from ..system.tree import Tree
from . import openpgp

Order = Dict[str, Any]

QUIET_SECONDS = 60
CHUNK_BYTES = 1 << 20
MAX_TEXT_BYTES = 1 << 20  # Of a key or a list of checksums.


def answer(tree: Tree, order: Order) -> Dict[str, Any]:
    if not tree.live:
        return _answer(tree, order)
    # A download outlives its controller, and the next run must not stage the same file meanwhile.
    with open(order["lock"], "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _answer(tree, order)


def _answer(tree: Tree, order: Order) -> Dict[str, Any]:
    if order["verb"] == "read":
        return {
            "text": _limited(_download(order["source"]), order["source"]["url"]).decode("utf-8", "replace")
        }
    path = tree.locate(order["path"])
    if order["verb"] == "move":
        _move(path, tree.locate(order["to"]))
        return {}
    path = os.path.realpath(path)
    durable.make_directory(os.path.dirname(path))
    try:
        {"put": _put, "receive": _receive, "fetch": _fetch}[order["verb"]](path, order)
    except BaseException:
        with contextlib.suppress(OSError):
            durable.remove(path + durable.STAGED)
        raise
    if tree.live and order["verb"] != "receive" and os.path.exists("/sys/fs/selinux/enforce"):
        run(["restorecon", path])  # k3s, for one, is labelled by its name.
    return {}


def _move(path: str, to: str) -> None:
    if os.path.lexists(path):
        durable.make_directory(os.path.dirname(to))
        free, number = to, 0
        while os.path.lexists(free):  # What an earlier run moved is kept. The ending may be what disables it.
            number += 1
            stem, ending = os.path.splitext(to)
            free = "{}.{}{}".format(stem, number, ending)
        os.rename(path, free)
        durable.sync_directory_of(path)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def _sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in _chunks(file):
            digest.update(chunk)
    return digest.hexdigest()


def _limited(chunks: Iterator[bytes], name: str) -> bytes:
    content = b""
    for chunk in chunks:
        content += chunk
        if len(content) > MAX_TEXT_BYTES:
            raise Failure("{} is too large for a key or a list of checksums".format(name))
    return content


def _commit(path: str) -> None:
    os.rename(path + durable.STAGED, path)
    durable.sync_directory_of(path)


def _put(path: str, order: Order) -> None:
    content, exists = base64.b64decode(order["content"]), os.path.exists(path)
    if order["expected"] not in (None, _sha256(path) if exists else ""):
        raise Failure("{} has changed since the plan was made; run again".format(order["path"]))
    # A file keeps its owner and mode, unless it is now to be private.
    kept = durable.attributes_of(path) if exists and order["mode"] & 0o044 else None
    durable.write_new(path + durable.STAGED, content, order["mode"], kept)
    _commit(path)


def _receive(path: str, order: Order) -> None:
    staged = path + durable.STAGED
    if not order["offset"]:
        durable.write_new(staged, b"", 0o600)
    if os.path.getsize(staged) != order["offset"]:
        raise Failure("a part of the upload to {} was lost".format(order["path"]))
    with open(staged, "ab") as file:
        file.write(base64.b64decode(order["content"]))


def _fetch(path: str, order: Order) -> None:
    """With no source, what was uploaded."""
    staged = path + durable.STAGED
    if order["source"]:
        durable.write_new(staged, b"", 0o600)
        with open(staged, "ab") as file:
            file.writelines(_download(order["source"]))
    if order["sha256"] and _sha256(staged) != order["sha256"]:
        raise Failure(
            "{} has the SHA-256 checksum {}, not {}".format(order["name"], _sha256(staged), order["sha256"])
        )
    if order["fingerprints"]:
        durable.write_new(staged, _checked_key(staged, order), 0o600)
    with open(staged, "rb") as finished:
        os.fchmod(finished.fileno(), order["mode"])
        os.fsync(finished.fileno())
    _commit(path)


def _checked_key(staged: str, order: Order) -> bytes:
    with open(staged, "rb") as file:
        content = _limited(_chunks(file), order["name"])
    try:
        openpgp.check(content, order["fingerprints"])
    except ValueError as error:
        raise Failure("{} cannot be trusted: {}".format(order["name"], error)) from None
    # apt goes by the ending, and rpm takes only armour.
    return openpgp.packets_of(content) if order["path"].endswith(".gpg") else openpgp.armoured(content)


def _download(source: Order) -> Iterator[bytes]:
    # Imported here, since every other request would pay for them.
    import http.client
    import urllib.request

    os.environ.update(source["proxies"])
    try:
        request = urllib.request.Request(source["url"])
        if source["login"]:
            login = base64.b64encode(":".join(source["login"]).encode()).decode()
            request.add_unredirected_header("Authorization", "Basic " + login)
        with urllib.request.build_opener().open(request, timeout=QUIET_SECONDS) as response:
            yield from _chunks(response)
            if getattr(response, "length", None):
                raise http.client.HTTPException("the transfer was cut short")
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = error if hasattr(error, "code") else getattr(error, "reason", error)
        way = ", with gpu_proxy set" if source["proxies"] else ""
        raise Failure("{} could not be downloaded{}: {}".format(source["url"], way, reason)) from None
