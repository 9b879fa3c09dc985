"""Whether a restarted CRI-O still controls the containers that run now.

It does not remember what started them. It looks each pod's handler up anew, and asks that runtime about them.
"""

import posixpath
import re

from gpunode.errors import FileError
from gpunode.model.edits import Disruption, Edit
from gpunode.model.engines.crio.programs import Programs, candidates_of
from gpunode.model.snapshot.workloads import Workload
from gpunode.model.toolkit.install import BINARIES, Toolkit


def disruptions(unit: str, workloads: list[Workload], now: Programs, then: Programs) -> list[Edit]:
    lost: dict[str, list[str]] = {}
    for workload in workloads:
        if reason := _why_lost(workload, now, then):
            lost.setdefault(reason, []).append(workload.name)
    cause = "CRI-O could no longer stop or enter running containers"
    return [Disruption(unit, f"{cause}, since {reason}", tuple(names)) for reason, names in lost.items()]


def _why_lost(workload: Workload, now: Programs, then: Programs) -> str | None:
    handler = workload.handler or then.config.default
    binary = then.runtime_of(handler) if handler in then.config.entries else None
    if binary is None:
        return f"it would have no working {handler} runtime"
    root = then.config.entry(handler).get("runtime_root") or f"/run/{then.config.built_in}"
    if workload.runtime_root and _directory(root) != _directory(workload.runtime_root):
        return f"their state is in {workload.runtime_root}, and the runtime_root of {handler} is {root}"
    try:
        before = _state_owner(now, workload.handler or now.config.default, workload.runtime)
        after = _state_owner(then, handler, binary)
    except FileError:
        return None  # `toolkit.impact` reports a toolkit that cannot read its file.
    if not before or _kind(before) == _kind(after or ""):
        return None
    if after != binary:
        before += " (list that first in the toolkit's nvidia-container-runtime.runtimes)"
    return f"they run under {before}, and {handler} would use {after or 'no low-level runtime'}"


def _state_owner(programs: Programs, handler: str, binary: str) -> str | None:
    """Return the program that keeps a container's state."""
    if not posixpath.basename(binary).startswith(tuple(BINARIES.values())):
        return binary
    return programs.low_level_of(handler, candidates_of(Toolkit(programs.snapshot, binary, {})))


def _kind(program: str) -> str:
    """Return "runc" or "crun" for any build of either, since builds of one kind share their state."""
    known = re.search("crun|runc", posixpath.basename(program))
    return known[0] if known else program


def _directory(path: str) -> str:
    return re.sub("^/var/run/", "/run/", posixpath.normpath(path))
