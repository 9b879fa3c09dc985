"""The requests that put files in place. `onhost.change.put_file` answers them."""

import base64
import hashlib

from gpunode.errors import HostError
from gpunode.fleet.install import controller_files
from gpunode.model.settings import Settings
from gpunode.onhost import protocol
from gpunode.onhost.redact.masking import PLACEHOLDER
from gpunode.plan.bootstrap.actions import Fetch, MoveAside, PutFile
from gpunode.transport.base import Transport
from gpunode.transport.script import STEP_LOCK


def _ask(transport: Transport, placing: protocol.Placing) -> protocol.Reply:
    reply = transport.request({"placing": placing})
    if "failure" in reply:
        raise HostError(str(reply["failure"]))
    return reply


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def put(transport: Transport, action: PutFile) -> None:
    """Write a file. The host first checks that the old content is as planned, unless it holds a secret."""
    if PLACEHOLDER.search(action.text):
        raise HostError(f"{action.path} was not written, because it contains a secret that would be lost")
    expected = None
    if not action.is_secret and not PLACEHOLDER.search(action.before or ""):
        expected = "" if action.before is None else hashlib.sha256(_bytes(action.before)).hexdigest()
    content = base64.b64encode(_bytes(action.text)).decode()
    placing = protocol.PlacePut(
        verb="put", lock=STEP_LOCK, path=action.path, content=content, mode=action.mode, expected=expected
    )
    _ask(transport, placing)


def move_aside(transport: Transport, action: MoveAside) -> None:
    _ask(transport, protocol.PlaceMove(verb="move", lock=STEP_LOCK, path=action.path, to=action.to))


def fetch(transport: Transport, action: Fetch, settings: Settings) -> None:
    """Have the host download a file, or upload it from the controller. The host then checks it."""
    sha256 = action.sha256
    if action.checksums and not sha256:
        if controller_files.is_url(action.checksums):
            read = protocol.PlaceRead(verb="read", lock=STEP_LOCK, source=_source(action.checksums, settings))
            listing = str(_ask(transport, read)["text"])
        else:
            listing = controller_files.text_of(action.checksums)
        sha256 = controller_files.checksum_in(listing, action)
    source = None
    if controller_files.is_url(action.source):
        source = _source(action.source, settings)
    else:
        _upload(transport, action.source, action.path)
    placing = protocol.PlaceFetch(
        verb="fetch",
        lock=STEP_LOCK,
        path=action.path,
        mode=action.mode,
        name=action.source,
        source=source,
        sha256=sha256.lower(),
        fingerprints=list(action.fingerprints),
    )
    _ask(transport, placing)


def _source(url: str, settings: Settings) -> protocol.Download:
    login = settings.login_for(url)
    credentials = [login.user, login.password] if login else None
    return {"url": url, "login": credentials, "proxies": proxies(settings)}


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
            content = base64.b64encode(chunk).decode()
            part = protocol.PlaceReceive(
                verb="receive", lock=STEP_LOCK, path=path, offset=offset, content=content
            )
            _ask(transport, part)
            offset += len(chunk) or 1
