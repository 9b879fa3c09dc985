"""Merges the reports of a host's kind nodes into its own. Their paths and units read `node:name`."""

from collections.abc import Mapping
from typing import TypeVar

from gpunode.report.model import BaseModel, HostReport, Status

WORST_FIRST: tuple[Status, ...] = ("failed", "pending", "errors", "changed", "healthy", "skipped")
Part = TypeVar("Part", bound=BaseModel)


def merged(host: HostReport, nodes: Mapping[str, HostReport]) -> HostReport:
    report = host.model_copy(deep=True) if nodes else host
    for name, node in nodes.items():
        if node.status != "skipped":
            _add(report, name, node)
    return report


def _add(report: HostReport, name: str, node: HostReport) -> None:
    where, inside, label = f"In kind node {name}: ", f"in kind node {name}, ", f"{name}:"
    if report.status == "skipped":
        report.message = None
    foreseen = [part.was_foreseen for part in (report, node) if part.is_bad]
    report.was_foreseen = bool(foreseen) and all(foreseen)
    report.status = min(report.status, node.status, key=WORST_FIRST.index)
    report.message = "\n".join(filter(None, [report.message, node.message and where + node.message])) or None
    report.findings += _prefixed(node.findings, evidence=where)
    report.not_checked += _prefixed(node.not_checked, reason=inside)
    report.checked_by = list(dict.fromkeys([*report.checked_by, *node.checked_by]))
    report.changes += _prefixed(node.changes, path=label)
    report.restarts += _prefixed(node.restarts, unit=label)
    report.disruptions += _prefixed(node.disruptions, subject=label, cause=where)
    report.notices = [*report.notices, *(where + notice for notice in node.notices)]
    in_containers = [check for check in node.verification if check.where == "container"]
    report.verification += _prefixed(in_containers, detail=inside)


def _prefixed(parts: list[Part], **prefixes: str) -> list[Part]:
    """Return copies of the parts, in which each named field starts with its prefix."""
    return [
        part.model_copy(update={field: prefix + getattr(part, field) for field, prefix in prefixes.items()})
        for part in parts
    ]
