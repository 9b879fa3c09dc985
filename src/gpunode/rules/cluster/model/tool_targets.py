"""What one tool, run by one account on one machine, reaches; and whether two of them reach one cluster."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from urllib.parse import urlsplit

from pydantic import BaseModel, field_validator

from gpunode.kube.kubeconfig import LOOPBACK
from gpunode.onhost.collect.kube_clusters import NO_KUBECONFIG
from gpunode.rules.cluster.model.hosts import ExaminedHost
from gpunode.rules.cluster.model.view import ClusterView, Reader

GPUNODE = "gpunode"
FIRST_WITH_CRD_V1 = (1, 16)


class ToolTarget(BaseModel):
    host: str = ""  # Its name in TARGET; empty for the machine that gpunode runs on.
    account: str
    tool: str
    program: str = ""
    files: list[str] = []
    overrides: list[str] = []  # Variables or flags that set aside the current context.
    is_script: bool = False
    is_readable: bool = True  # Its files, by this account.
    knows_shell: bool = False  # The account's variables were seen.
    under_sudo: bool = False
    context: str = ""
    server: str = ""
    authority: str = ""  # A hash of the certificates that the server must be signed by.
    uid: str = ""  # Of the namespace kube-system, which lives as long as its cluster.
    version: str = ""
    trouble: str = ""
    is_down: bool = False

    @field_validator("server")
    @classmethod
    def _is_a_url(cls, server: str) -> str:
        urlsplit(server)
        return server

    @property
    def is_servers_own(self) -> bool:
        """The kubeconfig that k3s or RKE2 writes, and no tool."""
        return not self.program and self.tool != GPUNODE

    @property
    def is_unset(self) -> bool:
        return self.trouble == NO_KUBECONFIG

    @property
    def is_on_loopback(self) -> bool:
        return urlsplit(self.server).hostname in LOOPBACK

    @property
    def is_too_old(self) -> bool:
        number = re.match(r"v?(\d{1,9})\.(\d{1,9})", self.version)
        return number is not None and (int(number[1]), int(number[2])) < FIRST_WITH_CRD_V1

    @property
    def place(self) -> str:
        return f"{self.account} on {self.host or 'this machine'}"

    @property
    def cluster(self) -> str:
        """In words."""
        if self.is_unset:
            return "no cluster, for want of a kubeconfig"
        if not self.server:
            return f"what is in {':'.join(self.files)} ({self.trouble})"
        state = self.version or ("down" if self.is_down else "")
        details = [
            state,
            f"context {self.context}" * bool(self.context),
            ":".join(self.files),
            *self.overrides,
        ]
        return f"{self.server} ({', '.join(filter(None, details))})"


def same_cluster(one: ToolTarget, other: ToolTarget) -> bool | None:
    """None where nothing tells. An address alone never tells two clusters apart."""
    if not (one.server and other.server):
        return None
    if one.uid and other.uid:
        return one.uid == other.uid
    first, second = urlsplit(one.server), urlsplit(other.server)
    if first.netloc == second.netloc and first.path != second.path:  # A gateway, such as Rancher.
        return False
    if one.authority and other.authority:
        if one.authority == other.authority:
            return True
        # A gateway has an authority of its own, but not an address in common with the server.
        return None if one.version and one.version == other.version and one.server != other.server else False
    if one.server == other.server and (one.host == other.host or not one.is_on_loopback):
        return True
    if one.version and other.version:
        return None if one.version == other.version else False
    return False if (one.is_down and other.version) or (other.is_down and one.version) else None


def by_place(sights: Iterable[ToolTarget]) -> list[list[ToolTarget]]:
    places = defaultdict(list)
    for one in sights:
        places[one.place].append(one)
    return list(places.values())


class ViewWithTools(ClusterView):
    def __init__(
        self, reader: Reader, hosts: Sequence[ExaminedHost], look: Callable[[], list[ToolTarget]]
    ) -> None:
        super().__init__(reader, hosts)
        self._look = look

    @cached_property
    def sights(self) -> list[ToolTarget]:
        return self._look()


def tool_targets_of(view: ClusterView) -> list[ToolTarget]:
    return view.sights if isinstance(view, ViewWithTools) else []
