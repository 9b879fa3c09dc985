"""The cluster that each of kubectl, Helm and gpunode points at, and the comparison of two such targets."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import urlsplit

from pydantic import BaseModel, field_validator

from gpunode.kube.kubeconfig import LOOPBACK
from gpunode.onhost.collect.kube_clusters import NO_KUBECONFIG

GPUNODE = "gpunode"
FIRST_WITH_CRD_V1 = (1, 16)


class ToolTarget(BaseModel):
    """The cluster that one tool points at, when one account runs it on one machine."""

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
    error: str = ""  # Why the cluster gave no answer.
    is_down: bool = False

    @field_validator("server")
    @classmethod
    def _is_a_url(cls, server: str) -> str:
        urlsplit(server)
        return server

    @property
    def is_servers_own(self) -> bool:
        """Whether this is the kubeconfig that k3s or RKE2 writes, and not a tool."""
        return not self.program and self.tool != GPUNODE

    @property
    def is_unset(self) -> bool:
        return self.error == NO_KUBECONFIG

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
        """The cluster, described for a message."""
        if self.is_unset:
            return "no cluster (no kubeconfig was found)"
        if not self.server:
            return f"the cluster in {':'.join(self.files)} ({self.error})"
        state = self.version or ("down" if self.is_down else "")
        context = f"context {self.context}" if self.context else ""
        details = [state, context, ":".join(self.files), *self.overrides]
        return f"{self.server} ({', '.join(filter(None, details))})"


def same_cluster(left: ToolTarget, right: ToolTarget) -> bool | None:
    """Return whether two targets are one cluster, or None if unknown. Different addresses prove nothing."""
    if not (left.server and right.server):
        return None
    if left.uid and right.uid:
        return left.uid == right.uid
    first, second = urlsplit(left.server), urlsplit(right.server)
    if first.netloc == second.netloc and first.path != second.path:  # A gateway, such as Rancher.
        return False
    if left.authority and right.authority:
        if left.authority == right.authority:
            return True
        # A gateway has an authority of its own, but not an address in common with the server.
        may_be_gateway = left.version and left.version == right.version and left.server != right.server
        return None if may_be_gateway else False
    if left.server == right.server and (left.host == right.host or not left.is_on_loopback):
        return True
    if left.version and right.version:
        return None if left.version == right.version else False
    return False if (left.is_down and right.version) or (right.is_down and left.version) else None


def by_place(targets: Iterable[ToolTarget]) -> list[list[ToolTarget]]:
    places = defaultdict(list)
    for target in targets:
        places[target.place].append(target)
    return list(places.values())
