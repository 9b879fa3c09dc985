"""Puts a bootstrap's files in place: each is staged beside its path for root alone, checked, and renamed."""

import base64
import contextlib
import fcntl
import hashlib
import os
from typing import IO, Iterator

from ..failure import Failure
from ..protocol import Download, PlaceFetch, PlacePut, PlaceReceive, Placing, Reply
from ..system import durable, selinux
from ..system.tree import Tree
from . import openpgp

QUIET_SECONDS = 60
CHUNK_BYTES = 1 << 20
MAX_TEXT_BYTES = 1 << 20  # Of a key or a list of checksums.


def answer(tree: Tree, request: Placing) -> Reply:
    """Carry out one `placing` request, under its lock."""
    if not tree.live:
        return _answer(tree, request)
    # A download outlives its controller, and the next run must not stage the same file meanwhile.
    with open(request["lock"], "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _answer(tree, request)


def _answer(tree: Tree, request: Placing) -> Reply:
    if request["verb"] == "read":
        content = _limited(_download(request["source"]), request["source"]["url"])
        return {"text": content.decode("utf-8", "replace")}
    path = tree.locate(request["path"])
    if request["verb"] == "move":
        _move(path, tree.locate(request["to"]))
        return {}
    path = os.path.realpath(path)
    made = durable.make_directory(os.path.dirname(path))
    try:
        if request["verb"] == "put":
            _put(path, request)
        elif request["verb"] == "receive":
            _receive(path, request)
        else:
            _fetch(path, request)
    except BaseException:
        with contextlib.suppress(OSError):
            durable.remove(path + durable.STAGED)
        raise
    selinux.label(tree, made if request["verb"] == "receive" else [*made, path])
    return {}


def _move(path: str, to: str) -> None:
    if os.path.lexists(path):
        durable.make_directory(os.path.dirname(to))
        free, number = to, 0
        while os.path.lexists(free):  # What an earlier run moved is kept. The ending may be what disables it.
            number += 1
            stem, ending = os.path.splitext(to)
            free = f"{stem}.{number}{ending}"
        durable.rename(path, free)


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
            raise Failure(f"{name} is too large for a key or a list of checksums")
    return content


def _put(path: str, request: PlacePut) -> None:
    content, exists = base64.b64decode(request["content"]), os.path.exists(path)
    if request["expected"] not in (None, _sha256(path) if exists else ""):
        raise Failure(f"{request['path']} has changed since the plan was made; run again")
    # A file keeps its owner and mode, unless it is now to be private.
    kept = durable.attributes_of(path) if exists and request["mode"] & 0o044 else None
    durable.write_new(path + durable.STAGED, content, request["mode"], kept)
    durable.rename(path + durable.STAGED, path)


def _receive(path: str, request: PlaceReceive) -> None:
    staged = path + durable.STAGED
    if not request["offset"]:
        durable.write_new(staged, b"", 0o600)
    if os.path.getsize(staged) != request["offset"]:
        raise Failure(f"a part of the upload to {request['path']} was lost")
    with open(staged, "ab") as file:
        file.write(base64.b64decode(request["content"]))


def _fetch(path: str, request: PlaceFetch) -> None:
    """Download a file, or with no source take the uploaded one. Check it, and put it in place."""
    staged = path + durable.STAGED
    if request["source"]:
        durable.write_new(staged, b"", 0o600)
        with open(staged, "ab") as file:
            file.writelines(_download(request["source"]))
    if request["sha256"] and _sha256(staged) != request["sha256"]:
        raise Failure(
            f"{request['name']} has the SHA-256 checksum {_sha256(staged)}, not {request['sha256']}"
        )
    if request["fingerprints"]:
        durable.write_new(staged, _checked_key(staged, request), 0o600)
    with open(staged, "rb") as finished:
        os.fchmod(finished.fileno(), request["mode"])
        os.fsync(finished.fileno())
    durable.rename(staged, path)


def _checked_key(staged: str, request: PlaceFetch) -> bytes:
    with open(staged, "rb") as file:
        content = _limited(_chunks(file), request["name"])
    try:
        openpgp.check(content, request["fingerprints"])
    except ValueError as error:
        raise Failure(f"{request['name']} cannot be trusted: {error}") from None
    # apt goes by the ending, and rpm takes only armour.
    return openpgp.packets_of(content) if request["path"].endswith(".gpg") else openpgp.armoured(content)


def _download(source: Download) -> Iterator[bytes]:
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
                raise http.client.HTTPException("the transfer ended early")
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = error if hasattr(error, "code") else getattr(error, "reason", error)
        proxy_note = ", with gpu_proxy set" if source["proxies"] else ""
        raise Failure(f"{source['url']} could not be downloaded{proxy_note}: {reason}") from None
