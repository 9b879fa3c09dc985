"""URLs and paths to fetch from. No error here repeats the value, which may hold a password."""

import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlsplit

WEB = ("https", "http")


@dataclass(frozen=True)
class Login:
    user: str = field(repr=False)  # Some mirrors take a token in its place.
    password: str = field(repr=False)


class Address(str):
    """A URL without its credentials, so that it can be shown anywhere; or a path on the controller."""

    login: Login | None = None

    def joined(self, name: str) -> "Address":
        address = Address(f"{self}/{name}")
        address.login = self.login
        return address

    @property
    def is_url(self) -> bool:
        return "://" in self

    def with_login(self) -> str:
        """Return the URL with its credentials, which only a secret file may hold."""
        if self.login is None:
            return str(self)
        user, password = (quote(part, safe="") for part in (self.login.user, self.login.password))
        return self.replace("://", f"://{user}:{password}@", 1)


def url(value: Any, schemes: tuple[str, ...] = WEB) -> Address:
    """Parse a URL and split off its login. Raise `ValueError` if it is malformed or unsafe to write."""
    text = value.with_login() if isinstance(value, Address) else value
    prefixes = tuple(f"{scheme}://" for scheme in schemes)
    if not isinstance(text, str) or not text.strip().lower().startswith(prefixes):
        raise ValueError(f"should be a URL that starts with {' or '.join(prefixes)}")
    text = text.strip()
    # The URL goes into source lists and unit files, where these characters would end or change it.
    if re.search(r"""[^!-~]|["'`\\<>?#]""", text):
        raise ValueError("should have no space, quote, ? or #; in a password, write such a character as %XX")
    try:
        parts = urlsplit(text)
        _ = parts.port
    except ValueError:
        raise ValueError("has a bad host or port; in a password, write / as %2F") from None
    if "@" in parts.path:
        raise ValueError("has an @ after its host; write it as %40, and a / in a password as %2F")
    if parts.scheme == "file":
        if parts.netloc or not parts.path.strip("/"):
            raise ValueError("should be file:///DIRECTORY, with three slashes")
    elif not re.fullmatch(r"[\w.:-]+", parts.hostname or ""):
        raise ValueError("should name a host")
    address = Address(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}")
    if parts.username or parts.password:
        address.login = Login(unquote(parts.username or ""), unquote(parts.password or ""))
        if re.search(r"[^!-~]", address.login.user + address.login.password):
            raise ValueError("has a space, a control or a non-ASCII character in its user or password")
    return address


def repository(value: Any) -> Address:
    """Parse a repository's URL. A `file://` URL is a directory of the host, such as a mounted disc."""
    address = url(value, (*WEB, "file"))
    if address.endswith((".list", ".repo", ".sources")):
        raise ValueError("should be the repository's directory, not a file that describes it")
    return address


def url_or_path(value: Any) -> Address:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or re.search(r"[\0-\x1f]", text.strip()):
        raise ValueError("should be a URL or a path on the controller, not a number or a file's contents")
    if re.match(r"\s*[^/]*:(/|[^/]*@)", text):
        return url(text)
    return Address(text.strip().rstrip("/") or "/")
