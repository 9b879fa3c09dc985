"""The part of an uninstall's report that is not its revert."""

from collections.abc import Iterator, Mapping

from gpunode.plan.revert.leftovers import Leftovers
from gpunode.report.model import Change, HostReport, Kept, ReportedDisruption

NOTHING_LEFT = "gpunode has nothing to remove from this host."


def change(kind: str, path: str, detail: str = "") -> Change:
    return Change(kind=kind, path=path, detail=detail, rules=[])


def of_state(found: Mapping[str, Leftovers]) -> list[Change]:
    """Return the removal of the state, in the kind nodes and then on the host."""
    parts = sorted(found.items(), reverse=True)
    return [change("remove", _named(node, path)) for node, part in parts for path in part.state]


def _named(node: str, path: str) -> str:
    return f"{node}:{path}" if node else path


def _kept(found: Mapping[str, Leftovers]) -> Iterator[Kept]:
    host = found[""]
    for name, package in host.packages.items():
        yield Kept(kind="package", name=name, detail=package.version)
    for name in (name for name, package in host.packages.items() if package.is_held):
        if name not in host.holds:
            yield Kept(kind="hold", name=name, detail="the history has no such hold of gpunode's")
    yield from (Kept(kind="key", name=name, detail=reason) for name, reason in host.keys.items() if reason)
    for node, part in found.items():
        unlisted = (image.path for image in part.images if not image.rebuild)
        reasons = dict.fromkeys(unlisted, "it could not be listed, and may have copies of gpunode's files")
        for path, reason in {**reasons, **part.kept, **part.edited}.items():
            yield Kept(kind="file", name=_named(node, path), detail=reason)


def with_leftovers(revert: HostReport, found: Mapping[str, Leftovers], changes: list[Change]) -> HostReport:
    """Return the report of the revert, with the later `changes` and all that stays."""
    host = found[""]
    risks = [
        ReportedDisruption(subject=risk.subject, cause=risk.cause, workloads=[], stops_workloads=False)
        for risk in host.risks()
    ]
    update = {
        "changes": [*revert.changes, *changes],
        "disruptions": [*revert.disruptions, *risks],
        "notices": [*revert.notices, *host.notices()],
        "kept": list(_kept(found)),
    }
    if revert.status == "skipped":
        update |= {"status": "pending", "message": None} if changes else {"message": NOTHING_LEFT}
    return revert.model_copy(update=update)
