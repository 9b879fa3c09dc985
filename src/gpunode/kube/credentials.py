"""Who a request is from: the kubeconfig's user, with what it leaves to files or to a plugin."""

import base64
import json
import math
import re
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import quote

from gpunode.kube.kubeconfig import Context, Section
from gpunode.kube.nodes import ClusterError
from gpunode.kube.plugin import ask_plugin
from gpunode.kube.proxy import basic
from gpunode.onhost.encoding import BYTE_ORDER_MARK

# A pod's token and a kubelet's certificate are replaced on disk well before they expire.
REREAD_SECONDS = 60

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True, repr=False)
class Keys:
    """What TLS needs, in PEM format. Each may be empty."""

    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = b""


@dataclass(frozen=True)
class Login:
    headers: Headers = field(repr=False)
    keys: Keys = field(default=Keys(), repr=False)
    token: str = field(default="", repr=False)
    due: float = math.inf  # When to read it again, by the wall clock, which runs on while a laptop sleeps.
    is_from_plugin: bool = False


def read_login(context: Context) -> Login:
    """Read the context's credentials, running its plugin if it has no others."""
    user, headers = context.user, _impersonation(context)
    if not context.cluster["server"].lower().startswith("https"):
        return Login(headers)  # As with kubectl, no credential travels in the clear.
    authority = _pem(context.cluster, "certificate-authority", context.file)
    certificate, key = (_pem(user, name, context.user_file) for name in ("client-certificate", "client-key"))
    token, due = _token(context), time.time() + REREAD_SECONDS
    uses_plugin = bool(user.get("exec")) and not (token or certificate or user.get("username"))
    if uses_plugin:
        token, certificate, key, due = ask_plugin(context, authority)
    if not (token.isascii() and token.isprintable()):
        raise ClusterError(f"the token of the kubeconfig {context.user_file} is malformed")
    if token:
        headers += (("Authorization", f"Bearer {token}"),)
    elif user.get("username"):
        headers += (("Authorization", basic(user["username"], user.get("password") or "")),)
    return Login(headers, Keys(authority, certificate, key), token, due, uses_plugin)


def expiry_of(token: str) -> str:
    """Return when the token expired, or "" unless it is an expired JWT."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        end = datetime.fromtimestamp(claims["exp"], timezone.utc)
    except (ValueError, LookupError, TypeError, OverflowError, OSError):
        return ""
    return f"{end:%Y-%m-%d %H:%M:%S} UTC" if end < datetime.now(timezone.utc) else ""


def _token(context: Context) -> str:
    user, token = context.user, str(context.user.get("token") or "")
    if user.get("tokenFile"):
        try:
            data = _read(user, "tokenFile", context.user_file)
        except ClusterError:
            if not token:
                raise
        else:
            token = data.decode(errors="replace").strip() or token
    elif not token and (provider := user.get("auth-provider")):
        # To spend its refresh token would break a kubeconfig that is not then rewritten.
        saved = provider.get("config") if isinstance(provider, dict) else None
        token = (
            str(saved.get("id-token") or saved.get("access-token") or "") if isinstance(saved, dict) else ""
        )
        if not token:
            raise ClusterError(
                f"the auth-provider in {context.user_file} has no token. Sign in with kubectl first"
            )
    return token.strip()


def _pem(section: Section, key: str, file: Path) -> bytes:
    if not section.get(f"{key}-data"):
        return _read(section, key, file) if section.get(key) else b""
    try:
        return base64.b64decode("".join(section[f"{key}-data"].split()), validate=True)
    except (ValueError, TypeError, AttributeError):
        raise ClusterError(f"`{key}-data` in the kubeconfig {file} is malformed: it is not base64") from None


def _read(section: Section, key: str, file: Path) -> bytes:
    try:
        data = Path(section[key]).read_bytes()
    except (OSError, ValueError):
        raise ClusterError(f"cannot read the file that `{key}` names in the kubeconfig {file}") from None
    if not data.strip():
        raise ClusterError(f"the file that `{key}` names in the kubeconfig {file} is empty")
    return data.removeprefix(BYTE_ORDER_MARK.encode())


def _impersonation(context: Context) -> Headers:
    """Return the headers that act as another user. Without them a request has more rights than is meant."""
    user, subject = context.user, f"the kubeconfig {context.user_file}"
    extra = user.get("as-user-extra") or {}
    if not isinstance(extra, dict):
        raise ClusterError(f"`as-user-extra` in {subject} is not a mapping")
    wanted = [
        ("as", "User", [user["as"]] if user.get("as") not in (None, "") else []),
        ("as-uid", "Uid", [user["as-uid"]] if user.get("as-uid") not in (None, "") else []),
        ("as-groups", "Group", user.get("as-groups") or []),
        *(("as-user-extra", f"Extra-{quote(str(name), safe='')}", given) for name, given in extra.items()),
    ]
    for key, _, values in wanted:
        if not isinstance(values, list) or not all(map(_is_one_line, values)):
            form = "one line of text" if key in ("as", "as-uid") else "lists of names"
            raise ClusterError(f"`{key}` in {subject} is malformed: it takes {form}")
        if values and not user.get("as"):
            raise ClusterError(f"{subject} has `{key}` without `as`. Name the user to impersonate")
    return tuple((f"Impersonate-{header}", value) for _, header, values in wanted for value in values)


def _is_one_line(value: object) -> bool:
    # The server would read a blank `as` as none at all.
    return isinstance(value, str) and bool(value.strip()) and not re.search(r"[\x00-\x1f\x7f]", value)
