"""A plan's changes, restarts and disruptions, as a report lists them."""

import difflib
import re
from functools import lru_cache

from gpunode.onhost.redact.masking import starred
from gpunode.plan.changes.base import FileChange
from gpunode.plan.plan import Plan
from gpunode.report.model import Change, ReportedDisruption, ReportedRestart

# Six or more lines that are removed, and of which nothing may be shown.
_MASKED_LINES = re.compile(r"(?m)^(?:-[ \t#]*(?:\*\*\*[ \t#*]*)?\r?\n){6,}")
_HEADER = re.compile(r"\s*\[")


def changes(plan: Plan) -> list[Change]:
    lines = (line for kind in plan.changes.kinds.values() for line in kind.describe(plan))
    return [
        Change(
            kind=line.kind,
            path=line.path,
            detail=line.detail,
            diff=unified_diff(line.file) if line.file else "",
            rules=plan.reasons.get(line.subject, []),
            fingerprint=fingerprint(line.file) if line.file else 0,
            may_be_customised=bool(plan.host.settings.templates),
        )
        for line in lines
    ]


def restarts(plan: Plan) -> list[ReportedRestart]:
    disrupted = {disruption.subject for disruption in plan.disruptions if disruption.disrupts_workloads}
    return [
        ReportedRestart(
            unit=unit,
            rules=plan.reasons.get(unit, []),
            stops_workloads=unit in disrupted,
            also_loads=list(restart.loads),
            how=restart.how,
        )
        for unit, restart in plan.restarts.items()
    ]


def disruptions(plan: Plan) -> list[ReportedDisruption]:
    return [
        ReportedDisruption(
            subject=edit.subject,
            cause=edit.cause,
            workloads=list(edit.workloads),
            stops_workloads=edit.disrupts_workloads,
        )
        for edit in plan.disruptions
    ]


def _lines(text: str | None) -> list[str]:
    return re.findall(r".*\n|.+", text or "")


def _last_header(lines: list[str]) -> str:
    return next((line.strip() for line in reversed(lines) if _HEADER.match(line)), "")


@lru_cache(maxsize=256)
def fingerprint(change: FileChange) -> int:
    """Return a hash of the lines that change, each with the TOML table that it is in."""
    before, after = _lines(change.before), _lines(change.after)
    edits = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if tag != "equal":
            old, new = "".join(before[start:end]), "".join(after[new_start:new_end])
            opens_a_table = all(_HEADER.match(text) for text in (old, new) if text)
            edits.append(("" if opens_a_table else _last_header(before[:start]), old, new))
    return hash(tuple(edits))


@lru_cache(maxsize=256)  # A rollout reports a host several times, and most hosts are alike.
def unified_diff(change: FileChange) -> str:
    """Return the diff. Placeholders are compared, so a masked value's change shows as a changed line."""
    before, after = _lines(change.before), _lines(change.after)
    names = ["/dev/null" if text is None else change.path for text in (change.before, change.after)]
    lines = difflib.unified_diff(before, after, names[0], names[1])
    diff = "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )
    diff = _MASKED_LINES.sub(lambda run: f"-*** ({run[0].count(chr(10))} masked lines)\n", starred(diff))
    return diff.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
