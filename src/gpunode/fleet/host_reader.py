"""Asks one host for snapshots, until they cover all that their judge looks at."""

import dataclasses
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from gpunode.errors import HostError
from gpunode.model.cdi import specs as cdi
from gpunode.model.snapshot.model import Snapshot, load_snapshot
from gpunode.model.snapshot.reads import NotCollectedError, Path, Reads
from gpunode.model.snapshot.recognition import recognised
from gpunode.model.snapshot.rehearsal import NotRehearsedError
from gpunode.model.toolkit import install as toolkit
from gpunode.rules.registry import host_reads
from gpunode.transport.base import Transport

MAX_READS = 20

Reply = dict[str, Any]
T = TypeVar("T")


@cache
def _usual_reads() -> list[Reply]:
    return [dataclasses.asdict(group) for group in host_reads()]


class HostReader:
    def __init__(self, name: str, transport: Transport, with_kind_nodes: bool) -> None:
        self.name, self.transport = name, transport
        self.deep = False  # Whether snapshots also make the checks that take seconds.
        self.more_reads: tuple[Reads, ...] = ()
        self._with_kind_nodes = with_kind_nodes
        self.rehearsal: Reply = {}  # What the last plan with restarts asked the host to rehearse.
        self._extra_paths: list[Path] = []
        self._earlier: Reply | None = None  # Not the snapshot, which a host that waits must not hold.

    def ask(self, follows_at_once: bool = False, **request: Any) -> Reply:
        """NVML is not started again for a request that only completes the last one."""
        extra = Reads(paths=tuple(self._extra_paths), leads=(*toolkit.READS.leads, cdi.HOST_PATHS))
        reads = [*_usual_reads(), *map(dataclasses.asdict, (*self.more_reads, extra))]
        if follows_at_once and self._earlier:
            request["earlier"] = self._earlier
        guests: Reply = {"guests": {}} if self._with_kind_nodes else {}
        return self.transport.request({"reads": reads, "deep": self.deep, **guests, **request})

    def judged(
        self, reply: Reply, judge: Callable[[Snapshot], T], keep_checks: bool, revert: str | None = None
    ) -> T:
        """Reads again for each path that only parsing reveals."""
        seen = self._take(reply)
        checked = seen if keep_checks else None
        for _ in range(MAX_READS):
            snapshot = _with_checks_of(checked, seen).model_copy(update={"host": self.name})
            try:
                return judge(snapshot)
            except NotRehearsedError as gap:
                self.rehearsal = gap.request
                seen = self._take(self.ask(follows_at_once=True, revert=revert, **gap.request))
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
                raise HostError(
                    f"a bug in gpunode: {error!r} in {where.name}, line {where.lineno}"
                ) from error
        raise HostError(f"its files still name more files after {MAX_READS} reads")

    def _take(self, reply: Reply) -> Snapshot:
        snapshot, self._earlier = snapshot_in(reply), None
        if driver := snapshot.driver:
            said = driver.model_dump(include={"library", "module_version", "nvml"}, exclude_unset=True)
            self._earlier = {"boot_id": snapshot.boot_id, "driver": said}
        return snapshot


def snapshot_in(reply: Reply) -> Snapshot:
    if "failure" in reply:
        raise HostError(str(reply["failure"]))
    snapshot = recognised(load_snapshot(reply.get("snapshot")))
    for one in (snapshot, *filter(None, (guest.snapshot for guest in snapshot.kind_nodes))):
        one.is_saved = bool(reply.get("saved"))
    return snapshot


def _with_checks_of(checked: Snapshot | None, snapshot: Snapshot) -> Snapshot:
    """A second read starts no container, so the results of the first are carried over."""
    earlier = {one.id: one.snapshot for one in checked.kind_nodes} if checked else {}
    guests = [
        one.model_copy(
            update={"snapshot": one.snapshot and _with_checks_of(earlier.get(one.id), one.snapshot)}
        )
        for one in snapshot.kind_nodes
    ]
    return snapshot.model_copy(
        update={"containers": checked.containers if checked else [], "kind_nodes": guests}
    )
