"""The requests that put files in place. `onhost.change.put_file` answers them."""

import base64
import hashlib

from gpunode.errors import HostError
from gpunode.fleet.install import controller_files, sources
from gpunode.model.settings import Settings
from gpunode.onhost.protocol import (
    Download,
    PlaceFetch,
    PlaceMove,
    PlacePut,
    PlaceRead,
    PlaceReceive,
    Placing,
    Reply,
)
from gpunode.onhost.redact.masking import PLACEHOLDER
from gpunode.plan.bootstrap.actions import Fetch, MoveAside, PutFile
from gpunode.transport.base import Transport
from gpunode.transport.script import STEP_LOCK


def _ask(transport: Transport, placing: Placing) -> Reply:
    reply = transport.request({"placing": placing})
    if "failure" in reply:
        raise HostError(str(reply["failure"]))
    return reply


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def put(transport: Transport, action: PutFile) -> None:
    """Write a file. The host first checks that the old content is as planned, unless it holds a secret."""
    if PLACEHOLDER.search(action.text):
        raise HostError(f"{action.path} holds a secret that would be lost, so it was not written")
    expected = None
    if not action.is_secret and not PLACEHOLDER.search(action.before or ""):
        expected = "" if action.before is None else hashlib.sha256(_bytes(action.before)).hexdigest()
    content = base64.b64encode(_bytes(action.text)).decode()
    _ask(
        transport,
        PlacePut(
            verb="put", lock=STEP_LOCK, path=action.path, content=content, mode=action.mode, expected=expected
        ),
    )


def move_aside(transport: Transport, action: MoveAside) -> None:
    _ask(transport, PlaceMove(verb="move", lock=STEP_LOCK, path=action.path, to=action.to))


def fetch(transport: Transport, action: Fetch, settings: Settings) -> None:
    """Have the host download a file, or upload it from the controller. The host then checks it."""
    sha256 = action.sha256
    if action.checksums and not sha256:
        if sources.is_url(action.checksums):
            download = _source(action.checksums, settings)
            listing = str(_ask(transport, PlaceRead(verb="read", lock=STEP_LOCK, source=download))["text"])
        else:
            listing = controller_files.text_of(action.checksums)
        sha256 = sources.checksum_in(listing, action)
    source = None
    if sources.is_url(action.source):
        source = _source(action.source, settings)
    else:
        _upload(transport, action.source, action.path)
    _ask(
        transport,
        PlaceFetch(
            verb="fetch",
            lock=STEP_LOCK,
            path=action.path,
            mode=action.mode,
            name=action.source,
            source=source,
            sha256=sha256.lower(),
            fingerprints=list(action.fingerprints),
        ),
    )


def _source(url: str, settings: Settings) -> Download:
    login = settings.login_for(url)
    return {
        "url": url,
        "login": [login.user, login.password] if login else None,
        "proxies": proxies(settings),
    }


def proxies(settings: Settings) -> dict[str, str]:
    """Return the proxy settings as environment variables. They may hold a password."""
    if not settings.proxy:
        return {}
    proxy = settings.proxy.with_login()
    return {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ",".join(settings.no_proxy)}


def _upload(transport: Transport, source: str, path: str) -> None:
    with controller_files.opened(source) as file:
        offset = 0
        while (chunk := file.read(controller_files.CHUNK_BYTES)) or not offset:  # An empty file is sent once.
            _ask(
                transport,
                PlaceReceive(
                    verb="receive",
                    lock=STEP_LOCK,
                    path=path,
                    offset=offset,
                    content=base64.b64encode(chunk).decode(),
                ),
            )
            offset += len(chunk) or 1
