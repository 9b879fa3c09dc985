"""The requests that put files in place. `onhost.change.put_file` answers them."""

import base64
import hashlib
from typing import Any

from gpunode.errors import HostError
from gpunode.fleet.install import controller_files, sources
from gpunode.model.settings import Settings
from gpunode.onhost.redact.masking import PLACEHOLDER
from gpunode.plan.bootstrap.actions import Fetch, MoveAside, PutFile
from gpunode.transport.base import Transport
from gpunode.transport.script import STEP_LOCK


def _ask(transport: Transport, verb: str, **order: Any) -> dict[str, Any]:
    reply = transport.request({"placing": {"verb": verb, "lock": STEP_LOCK, **order}})
    if "failure" in reply:
        raise HostError(str(reply["failure"]))
    return reply


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def put(transport: Transport, action: PutFile) -> None:
    if PLACEHOLDER.search(action.text):
        raise HostError(f"{action.path} holds a secret that would be lost, so it was not written")
    expected = None
    if not action.is_secret and not PLACEHOLDER.search(action.before or ""):
        expected = "" if action.before is None else hashlib.sha256(_bytes(action.before)).hexdigest()
    content = base64.b64encode(_bytes(action.text)).decode()
    _ask(transport, "put", path=action.path, content=content, mode=action.mode, expected=expected)


def move_aside(transport: Transport, action: MoveAside) -> None:
    _ask(transport, "move", path=action.path, to=action.to)


def fetch(transport: Transport, action: Fetch, settings: Settings) -> None:
    sha256 = action.sha256
    if action.checksums and not sha256:
        if sources.is_url(action.checksums):
            listing = str(_ask(transport, "read", source=_source(action.checksums, settings))["text"])
        else:
            listing = controller_files.text_of(action.checksums)
        sha256 = sources.checksum_in(listing, action)
    source = None
    if sources.is_url(action.source):
        source = _source(action.source, settings)
    else:
        _upload(transport, action.source, action.path)
    checks = {"sha256": sha256.lower(), "fingerprints": action.fingerprints}
    _ask(transport, "fetch", path=action.path, mode=action.mode, name=action.source, source=source, **checks)


def _source(url: str, settings: Settings) -> dict[str, Any]:
    login = settings.login_for(url)
    return {"url": url, "login": login and [login.user, login.password], "proxies": proxies(settings)}


def proxies(settings: Settings) -> dict[str, str]:
    """As variables. They may hold a password."""
    if not settings.proxy:
        return {}
    proxy = settings.proxy.with_login()
    return {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ",".join(settings.no_proxy)}


def _upload(transport: Transport, source: str, path: str) -> None:
    try:
        with controller_files.path_of(source).open("rb") as file:
            offset = 0
            while (chunk := file.read(controller_files.CHUNK_BYTES)) or not offset:
                _ask(transport, "receive", path=path, offset=offset, content=base64.b64encode(chunk).decode())
                offset += len(chunk) or 1
    except OSError as error:
        raise controller_files.unreadable(source, error) from None
