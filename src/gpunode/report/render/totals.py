"""The last line of a plan or of a change: the files, the restarts and the workloads that stop."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpunode.report.model import HostReport
from gpunode.report.render.text import Line
from gpunode.report.wording import and_list, counted, host_list

MOST_HOSTS = 6
# By the kind of a change or a step, or by how a service takes up a change: the verb, its past and the noun.
ACTIONS = {
    "file": ("change", "changed", "file"),
    "link": ("make", "made", "link"),
    "node": ("make", "made", "device node"),
    "install": ("run", "ran", "package install"),
    "other": ("make", "made", "other change"),
    "drain": ("drain", "drained", "Node"),
    "reload": ("reload", "reloaded", "service"),
    "restart": ("restart", "restarted", "service"),
    "reboot": ("reboot", "rebooted", "host"),
}


def _kinds(report: HostReport, is_done: bool) -> Iterator[str]:
    stages = (stage for stage in report.stages if is_done or stage.status != "withheld")
    steps = [step for stage in stages for step in stage.steps if step.done == is_done]
    yield from ("restart" if step.text.startswith("enable and restart") else step.kind for step in steps)
    # A bootstrap that stopped before its last stage has made none of that stage's changes.
    if not is_done or not report.stages or report.stages[-1].status != "waiting":
        yield from (change.kind for change in report.changes)
        yield from (restart.how for restart in report.restarts if restart.how != "watch")


def _actions(kinds: Counter[str], is_done: bool) -> str:
    counts = Counter(kind if kind in ACTIONS else "other" for kind in kinds.elements())
    parts = [
        f"{words[is_done]} {counted(counts[kind], words[2])}"
        for kind, words in ACTIONS.items()
        if counts[kind]
    ]
    if not counts["restart"] and not counts["reboot"]:
        parts.append(f"{ACTIONS['restart'][is_done]} nothing")
    return and_list(parts)


def _interruptions(reports: Sequence[HostReport], is_done: bool) -> str | None:
    """Return which workloads are interrupted, or None if none is."""
    named, emptied = {}, []
    for report in reports:
        hit = {name for risk in report.disruptions if risk.stops_workloads for name in risk.workloads}
        hit |= {change.path for change in report.changes if change.kind == "restart-container"}
        if not {"drain", "reboot"}.isdisjoint(_kinds(report, is_done)):
            emptied.append(report.name)
        elif hit:
            named[report.name] = len(hit)
    parts = (
        [f"{counted(sum(named.values()), 'workload')} on {host_list(list(named), MOST_HOSTS)}"]
        if named
        else []
    )
    if emptied:
        parts.append(f"the workloads of {host_list(emptied, MOST_HOSTS)}, by a drain or a reboot")
    return f"This {'interrupted' if is_done else 'interrupts'} {' and '.join(parts)}." if parts else None


def of_plan(reports: Sequence[HostReport]) -> Line:
    changing = [report for report in reports if report.status != "failed" and any(_kinds(report, False))]
    waiting = [report.name for report in reports if report.is_provisional]
    later = ""
    if waiting:
        later = f" gpunode plans {host_list(waiting, MOST_HOSTS)} again after the earlier operations."
    elif any(stage.status == "waiting" for report in changing for stage in report.stages):
        later = " The later stages will add to this."
    if not changing:
        if waiting:
            return f"No change is known yet.{later}", "yellow"
        if short := [report.name for report in reports if report.falls_short]:
            return (
                f"Plan: change nothing. That leaves {host_list(short, MOST_HOSTS)} as described above.",
                "red",
            )
        return "No change needed.", "green"
    actions = _actions(Counter(kind for report in changing for kind in _kinds(report, False)), False)
    stopped = _interruptions(changing, False)
    risks = any(
        not (risk.stops_workloads and risk.workloads) for report in changing for risk in report.disruptions
    )
    impact = (stopped or "No workload stops.") + (' Also read the lines that begin "risk:".' if risks else "")
    return (
        f"Plan for {counted(len(changing), 'host')}: {actions}. {impact}{later}",
        "red" if stopped else "yellow",
    )


def of_result(reports: Sequence[HostReport]) -> Line:
    changed = [report for report in reports if report.applied]
    tried = [report for report in reports if not report.applied and report.outcome not in (None, "refused")]
    sentences = []
    if changed:
        actions = _actions(Counter(kind for report in changed for kind in _kinds(report, True)), True)
        sentences.append(f"Done on {counted(len(changed), 'host')}: {actions}.")
    if tried:
        sentences.append(f"The change failed on {host_list([report.name for report in tried], MOST_HOSTS)}.")
    if not sentences:
        return "Nothing was changed.", "red"
    # What a change that failed has done to workloads is not known.
    if impact := _interruptions(changed, True) or (None if tried else "No workload stopped."):
        sentences.append(impact)
    sentences += [f"The run's id is {run}." for run in {report.run for report in reports if report.run}]
    return " ".join(sentences), "red" if any(report.is_bad for report in reports) else "green"
