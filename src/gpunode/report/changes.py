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


def changes(plan: Plan) -> list[Change]:
    lines = (line for kind in plan.changes.kinds.values() for line in kind.describe(plan))
    return [
        Change(
            kind=line.kind,
            path=line.path,
            detail=line.detail,
            diff=unified_diff(line.file) if line.file else "",
            rules=plan.reasons.get(line.subject, []),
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


@lru_cache(maxsize=256)  # A rollout reports a host several times, and most hosts are alike.
def unified_diff(change: FileChange) -> str:
    """Return the diff. Placeholders are compared, so a masked value's change shows as a changed line."""
    before, after = (re.findall(r".*\n|.+", text or "") for text in (change.before, change.after))
    names = ["/dev/null" if text is None else change.path for text in (change.before, change.after)]
    lines = difflib.unified_diff(before, after, names[0], names[1])
    diff = "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )
    diff = _MASKED_LINES.sub(lambda run: f"-*** ({run[0].count(chr(10))} masked lines)\n", starred(diff))
    return diff.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
