"""Asks one host for snapshots, until they cover all that the caller looks at."""

import dataclasses
import traceback
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar, cast

from pydantic import ValidationError

from gpunode.errors import HostError
from gpunode.model.cdi import specs as cdi
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.snapshot.journal import History
from gpunode.model.snapshot.model import Snapshot, load_snapshot
from gpunode.model.snapshot.reads import NotCollectedError, Path, Reads
from gpunode.model.snapshot.recognition import recognised
from gpunode.model.snapshot.rehearsal import NotRehearsedError
from gpunode.model.toolkit import install as toolkit
from gpunode.onhost.journal.logbook import HISTORY
from gpunode.onhost.protocol import EarlierSnapshot, ReadGroup, Reply, Request
from gpunode.rules.registry import host_reads
from gpunode.transport.base import Transport

if TYPE_CHECKING:
    from typing_extensions import Unpack

MAX_READS = 20

T = TypeVar("T")


def _as_request(group: Reads) -> ReadGroup:
    return cast(ReadGroup, dataclasses.asdict(group))


@cache
def _usual_reads() -> list[ReadGroup]:
    return [_as_request(group) for group in host_reads()]


class HostReader:
    def __init__(self, name: str, transport: Transport, with_kind_nodes: bool) -> None:
        self.name, self.transport = name, transport
        self.deep = False  # Whether snapshots also make the checks that take seconds.
        self.more_reads: tuple[Reads, ...] = ()
        self._with_kind_nodes = with_kind_nodes
        self.rehearsal: Request = {}  # What the last plan with restarts asked the host to rehearse.
        self._extra_paths: list[Path] = []
        self._earlier: EarlierSnapshot | None = None  # A host that waits must not hold the whole snapshot.
        self.wants_kube_tools = False  # Whether to ask, until it answers, where kubectl and Helm point.
        self.kube_tools: list[object] | None = None  # That answer is no part of a snapshot.

    def ask(self, follows_at_once: bool = False, **request: "Unpack[Request]") -> Reply:
        """Send a request with the reads, and return the reply.

        NVML is not started again for a request that only completes the last, and so `follows_at_once`.
        """
        extra = Reads(paths=tuple(self._extra_paths), prefetch=(*toolkit.READS.prefetch, cdi.HOST_PATHS))
        reads = [*_usual_reads(), *map(_as_request, (*self.more_reads, extra))]
        if follows_at_once and self._earlier:
            request["earlier"] = self._earlier
        if self._with_kind_nodes:
            request.setdefault("guests", {})
        if self.wants_kube_tools and self.kube_tools is None:
            request["kube_tools"] = True
        request.update({"reads": reads, "deep": self.deep})
        reply = self.transport.request(request)
        if request.get("kube_tools") and isinstance(tools := reply.get("kube_tools"), list):
            self.kube_tools = list(tools)
        return reply

    def ask_every_node(self, request: Request) -> Reply:
        """Send a request that takes no snapshot to the host and its kind nodes. Raise its failure."""
        if self._with_kind_nodes:
            request.update(
                {"guests": {}, "reads": [_as_request(dataclasses.replace(Docker.reads, paths=()))]}
            )
        reply = self.transport.request(request)
        if "failure" in reply:
            raise HostError(str(reply["failure"]))
        return reply

    def histories(self) -> list[History]:
        """Return the history of the host, and those of its kind nodes, from one request."""
        reply = self.ask_every_node({"history": True})
        try:
            return [History.model_validate(history) for history in reply["histories"]]
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{first['loc'][-1]}: {first['msg']}"
            raise HostError(f"an entry in {HISTORY} is damaged, or from a newer gpunode ({cause})") from None

    def evaluate(
        self, reply: Reply, evaluate: Callable[[Snapshot], T], keep_checks: bool, revert: str | None = None
    ) -> T:
        """Return what `evaluate` makes of the reply's snapshot. Read again for each path that it lacks."""
        seen = self._take(reply)
        checked = seen if keep_checks else None
        for _ in range(MAX_READS):
            snapshot = _with_checks_of(checked, seen).model_copy(update={"host": self.name})
            try:
                return evaluate(snapshot)
            except NotRehearsedError as gap:
                self.rehearsal = cast(Request, gap.request)
                seen = self._take(self.ask(follows_at_once=True, **self.with_rehearsal(revert)))
            except NotCollectedError as gap:
                if gap.wanted in self._extra_paths:
                    raise HostError(f"{gap.wanted[1]!r} is not a path that can be read") from None
                self._extra_paths.append(gap.wanted)
                seen = self._take(self.ask(follows_at_once=True, revert=revert))
            except HostError:
                raise
            except Exception as error:
                # Whatever one host's files provoke must not end the planning of the others.
                where = traceback.extract_tb(error.__traceback__)[-1]
                bug = f"{error!r} in {where.name}, line {where.lineno}"
                raise HostError(f"this is a bug in gpunode: {bug}") from error
        raise HostError(
            f"the host was read {MAX_READS} times, and its config files still refer to more files"
        )

    def with_rehearsal(self, revert: str | None) -> Request:
        """Return the request for a snapshot in which the last plan's restarts are rehearsed."""
        return {**self.rehearsal, "revert": revert}

    def _take(self, reply: Reply) -> Snapshot:
        snapshot, self._earlier = snapshot_in(reply), None
        if driver := snapshot.driver:
            said = driver.model_dump(include={"library", "module_version", "nvml"}, exclude_unset=True)
            self._earlier = {"boot_id": snapshot.boot_id, "driver": said}
        return snapshot


def snapshot_in(reply: Reply) -> Snapshot:
    """Return the reply's snapshot, validated. Raise `HostError` if the host reports a failure."""
    if "failure" in reply:
        raise HostError(str(reply["failure"]))
    snapshot = recognised(load_snapshot(reply.get("snapshot")))
    for part in (snapshot, *filter(None, (node.snapshot for node in snapshot.kind_nodes))):
        part.is_saved = bool(reply.get("saved"))
    return snapshot


def _with_checks_of(checked: Snapshot | None, snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with the container checks of an earlier read, since a second read starts none."""
    earlier = {node.id: node.snapshot for node in checked.kind_nodes} if checked else {}
    nodes = []
    for node in snapshot.kind_nodes:
        inner = node.snapshot and _with_checks_of(earlier.get(node.id), node.snapshot)
        nodes.append(node.model_copy(update={"snapshot": inner}))
    containers = checked.containers if checked else []
    return snapshot.model_copy(update={"containers": containers, "kind_nodes": nodes})
