"""Keeps a control-plane node from being changed while another is away."""

from collections.abc import Callable

from gpunode.errors import HostError
from gpunode.fleet.node_cache import NodeCache
from gpunode.fleet.session import Session
from gpunode.kube.nodes import ClusterError
from gpunode.plan.plan import Plan

Reader = Callable[[], Plan]
Finder = Callable[[], Reader | None]  # None for a host that plainly is no Kubernetes node.


class ControlPlane:
    """What is known of each host of a run, with changes or without: it may be another's peer."""

    def __init__(self) -> None:
        self._servers: dict[str, Reader] = {}
        self._unknown: dict[str, Finder] = {}
        self._unreachable: set[str] = set()
        self._addresses: dict[str, str] = {}

    def add(self, name: str, address: str, find: Finder | None) -> None:
        """Note a host to be read when a server's turn comes. With no `find`, it cannot be read."""
        self._addresses[name] = address
        if find:
            self._unknown[name] = find
        else:
            self._unreachable.add(name)

    def register(self, name: str, plan: Plan, read: Reader) -> None:
        """Note a host whose plan is known, and how to read it again."""
        self._unknown.pop(name, None)
        self._unreachable.discard(name)
        if plan.host.may_have_peers:
            self._servers[name] = read

    def rule_out(self, name: str) -> None:
        """Note that a host is no peer, so it need not be read."""
        self._unknown.pop(name, None)

    def could_not_read(self, name: str) -> None:
        if self._unknown.pop(name, None):
            self._unreachable.add(name)

    def blocker(self, session: Session, plan: Plan) -> str | None:
        """Return why this host may not change now. Peers are read again: a wave may have broken one."""
        host = plan.host
        is_down = host.engines and all(not engine.live and engine.has_daemon for engine in host.engines)
        if not host.may_have_peers or (is_down and not any(edit.workloads for edit in plan.disruptions)):
            return None  # Bringing a server back cannot cost the cluster its quorum.
        self._read_unknown()
        blocker = self._blocker_among_servers(session.name)
        if session.node_cache and plan.node_name:
            blocker = blocker or self._blocker_in_cluster(session.node_cache, plan.node_name)
        elif self._unreachable:
            blocker = blocker or (
                f"{', '.join(sorted(self._unreachable))} could not be read and may also be in the control "
                "plane. Set gpu_kubeconfig so that gpunode can ask the cluster, or use --limit to leave out "
                "hosts that are not in the control plane"
            )
        return blocker and f"it is a control-plane node, and {blocker}"

    def _read_unknown(self) -> None:
        for name, find in list(self._unknown.items()):
            try:
                if read := find():
                    self.register(name, read(), read)
                else:
                    self.rule_out(name)
            except HostError:
                self.could_not_read(name)

    def _blocker_among_servers(self, own_name: str) -> str | None:
        for name, read in list(self._servers.items()):
            try:
                if name != own_name and not read().host.is_a_working_peer:
                    return f"its peer {name} is down, or is being changed"
            except HostError as error:
                return f"its peer {name} is unreachable: {error}"
        return None

    def _blocker_in_cluster(self, node_cache: NodeCache, own_name: str) -> str | None:
        node_cache.forget()
        try:
            peers = [node for node in node_cache.nodes() if node.is_control_plane and node.name != own_name]
        except ClusterError as error:
            return f"its control-plane peers could not be looked up: {error}"
        silent = {word for name in self._unreachable for word in (name, self._addresses[name])}
        for peer in peers:
            if not peer.is_ready:
                return f"its peer {peer.name} is not Ready"
            if silent & {peer.name, *peer.addresses}:
                return f"its peer {peer.name} is unreachable"
        return None
