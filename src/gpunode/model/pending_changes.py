"""What a restart or reload would load besides the plan's own changes."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.rehearsal import Rehearsal

SHOWN_SETTINGS = 12
# With another value of these, the engine no longer finds the containers that run, or their images.
WHERE_CONTAINERS_ARE = (
    *("root", "state", "snapshotter", "containerd.snapshotter"),
    *("data-root", "storage-driver", "containerd-snapshotter", "userns-remap"),
    *("crio.root", "crio.runroot", "crio.storage_driver"),
)


@dataclass(frozen=True)
class PendingChanges:
    paths: tuple[str, ...]
    description: str  # Empty if nothing is pending.
    moves: list[str]  # The keys among it that take the engine away from its containers.


def of(snapshot: Snapshot, newer: list[str], rehearsal: Rehearsal) -> PendingChanges:
    """Return the pending changes: the `newer` inputs, as far as the rehearsal does not clear them."""
    unsettled = [path for path in newer if path not in rehearsal.settled] + rehearsal.also_read
    in_files = [key for path in unsettled for key in rehearsal.differing.get(path, [])]
    keys = rehearsal.settings + [key for key in rehearsal.unlike_copy if unsettled and key not in in_files]
    named = list(_named(snapshot, unsettled, rehearsal))
    if keys:
        more = [f"{len(keys) - SHOWN_SETTINGS} more"] if len(keys) > SHOWN_SETTINGS else []
        named.insert(0, f"the setting{'s' if keys[1:] else ''} {', '.join(keys[:SHOWN_SETTINGS] + more)}")
    moves = [key for key in dict.fromkeys(keys + in_files) if key in WHERE_CONTAINERS_ARE]
    paths = tuple(dict.fromkeys([*newer, *unsettled] if keys else unsettled))
    return PendingChanges(paths, ", ".join(named), moves)


def _named(snapshot: Snapshot, paths: list[str], rehearsal: Rehearsal) -> Iterator[str]:
    gone = [path for path in paths if snapshot.change_times.get(path, 0) is None]
    for path in (path for path in paths if path not in gone):
        if keys := rehearsal.differing.get(path):
            yield f"{', '.join(keys)} in {path}"
        elif keys := rehearsal.unconfirmed.get(path):
            if not set(keys) <= set(rehearsal.settings):
                yield f"{path} (the daemon does not show whether it runs with its {', '.join(keys)})"
        else:
            yield f"a file that was added to or removed from {path}" if path.endswith(".d") else path
    if gone:
        yield f"a file that was deleted, perhaps {' or '.join(gone)}"
