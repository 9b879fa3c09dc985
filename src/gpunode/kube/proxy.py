"""Which proxy leads to a cluster, by the rules that kubectl has from Go."""

import base64
import os
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote, urlsplit

from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import ClusterError

PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Proxy:
    scheme: str
    host: str
    port: int
    source: str  # The setting that names it.
    user: str = field(repr=False)
    password: str = field(repr=False)

    def __str__(self) -> str:
        return f"the proxy at {host_and_port(self.host, self.port)}"

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    @property
    def headers(self) -> dict[str, str]:
        return {"Proxy-Authorization": basic(self.user, self.password)} if self.user or self.password else {}


def basic(user: str, password: str) -> str:
    """Return the header value for HTTP's basic authentication."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def proxy_of(context: Context) -> Proxy | None:
    """Return the cluster's `proxy-url`, whatever NO_PROXY says, or else the environment's proxy."""
    if url := context.cluster.get("proxy-url"):
        return _parse(str(url), f"`proxy-url` in the kubeconfig {context.file}")
    server = urlsplit(context.cluster["server"])
    name, url = _variable(f"{server.scheme}_proxy")
    host, port = server.hostname or "", server.port or PORTS[server.scheme]
    address = _address(host)
    if not url or host == "localhost" or (address and address.is_loopback):
        return None
    if any(_exempts(entry.strip(), host, port) for entry in _variable("no_proxy")[1].lower().split(",")):
        return None
    return _parse(url if "://" in url else f"http://{url}", f"${name}")


def _variable(name: str) -> tuple[str, str]:
    """Return a variable's name and value. Unlike Python and curl, Go prefers the upper-case one."""
    name = name.upper() if os.environ.get(name.upper()) else name
    return name, os.environ.get(name, "")


def _parse(text: str, source: str) -> Proxy:
    with suppress(ValueError):
        url = urlsplit(text.strip())
        # An unescaped / or # in a password would make a part of the login pass for the host.
        if url.scheme in PORTS and url.hostname and text.count("@") == url.netloc.count("@"):
            login = unquote(url.username or ""), unquote(url.password or "")
            return Proxy(url.scheme, url.hostname, url.port or PORTS[url.scheme], source, *login)
    raise ClusterError(
        f"{source} is not an http, https or socks5 URL. In a login, write / as %2F, ? as %3F and # as %23"
    )


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _exempts(entry: str, host: str, port: int) -> bool:
    """Return whether an entry of NO_PROXY covers the server. No name is resolved for that."""
    if entry == "*":
        return True
    address = _address(host)
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    name, _, only_port = entry.rpartition(":") if ":" in entry else (entry, "", "")
    if not name or only_port not in ("", str(port)):
        return False
    if address:
        return address == _address(name.strip("[]"))
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")
