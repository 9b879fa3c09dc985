"""A plan's changes, restarts and disruptions, as a report lists them."""

import difflib
import re
from functools import lru_cache

from gpunode.model.edits import RELOAD
from gpunode.onhost.journal.journal import STATE
from gpunode.onhost.redact.masking import starred
from gpunode.plan.plan import DRAIN, JOURNAL, UNCORDON, FileChange, Plan
from gpunode.report.model import Change, ReportedDisruption, ReportedRestart

# Six or more that are removed, and of which nothing may be shown.
_MASKED_LINES = re.compile(r"(?m)^(?:-[ \t#]*(?:\*\*\*[ \t#*]*)?\r?\n){6,}")


def changes(plan: Plan) -> list[Change]:
    def change(kind: str, path: str, key: str, detail: str = "", diff: str = "") -> Change:
        rules = plan.reasons.get(key, [])
        return Change.model_validate(
            {"kind": kind, "path": path, "detail": detail, "diff": diff, "rules": rules}
        )

    found = [change("drain", plan.node_name, DRAIN)] if plan.drains else []
    found += [change("stop", unit, unit) for unit in plan.stops]
    for path, file in plan.files.items():
        if file.link:
            found.append(change("link", path, path, file.link))
        elif file.before is None and file.after is None:
            found.append(change("remove", path, path))
        else:
            found.append(change("file", path, path, diff=unified_diff(file)))
    found += [
        change("setting", path, path, f"{edit.seen} -> {edit.value}")
        for path, edit in plan.kernel_values.items()
    ]
    found += [change(step.action, path, path, step.detail) for path, step in plan.devices.items()]
    found += [change("load-module", name, name) for name in plan.loads]
    found += [change("remove", f"the kernel module {name}", name) for name in plan.unloads]
    if plan.reload in ("if-safe", "forced"):
        found.append(change("daemon-reload", "systemd", RELOAD))
    found += [change("start", unit, unit) for unit in plan.starts]
    found += [change("restart-container", name, name) for name in plan.container_restarts]
    if plan.closes_interrupted_run:
        found.append(change("journal", STATE, JOURNAL, str(plan.host.snapshot.journal.unfinished)))
    if plan.uncordons and not plan.drains:
        found.append(change("uncordon", plan.node_name, UNCORDON))
    return found


def restarts(plan: Plan) -> list[ReportedRestart]:
    harmful = {disruption.subject for disruption in plan.disruptions if disruption.disrupts_workloads}
    return [
        ReportedRestart(
            unit=unit,
            rules=plan.reasons.get(unit, []),
            stops_workloads=unit in harmful,
            also_loads=list(restart.loads),
            how=restart.how,
        )
        for unit, restart in plan.restarts.items()
    ]


def disruptions(plan: Plan) -> list[ReportedDisruption]:
    return [
        ReportedDisruption(subject=one.subject, cause=one.cause, workloads=list(one.workloads))
        for one in plan.disruptions
    ]


@lru_cache(maxsize=256)  # A rollout reports a host several times, and most hosts are alike.
def unified_diff(change: FileChange) -> str:
    """Lines are compared by their placeholders, so a masked value that changes shows as a changed line."""
    before, after = (re.findall(r".*\n|.+", text or "") for text in (change.before, change.after))
    names = ["/dev/null" if text is None else change.path for text in (change.before, change.after)]
    lines = difflib.unified_diff(before, after, names[0], names[1])
    diff = "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )
    diff = _MASKED_LINES.sub(lambda run: f"-*** ({run[0].count(chr(10))} masked lines)\n", starred(diff))
    return diff.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
