"""The last line of a plan or of a change: the files, the restarts and the workloads that stop."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpunode.report.bootstrap import SERVICE_VERBS
from gpunode.report.model import HostReport, StageStatus
from gpunode.report.render.text import Line
from gpunode.report.wording import and_list, counted, host_list

MOST_HOSTS = 6
# By the kind of a change or a step, or by how a service takes up a change: the verb, its past and the noun.
ACTIONS = {
    "file": ("change", "changed", "file"),
    "link": ("make", "made", "link"),
    "node": ("make", "made", "device node"),
    "install": ("run", "ran", "package install"),
    "start": ("start", "started", "unit"),
    "stop": ("stop", "stopped", "unit"),
    "other": ("make", "made", "other change"),
    "drain": ("drain", "drained", "Node"),
    "reload": ("reload", "reloaded", "service"),
    "restart": ("restart", "restarted", "service"),
    "reboot": ("reboot", "rebooted", "host"),
}
EMPTYING = {
    "drain": ("evicts the pods", "evicted the pods"),
    "reboot": ("stops all that runs", "stopped all that ran"),
}


def _kinds(report: HostReport, is_done: bool) -> Iterator[str]:
    stages = (stage for stage in report.stages if is_done or stage.status != "withheld")
    steps = [step for stage in stages for step in stage.steps if step.done == is_done]
    for step in steps:
        is_restart = step.text.startswith(SERVICE_VERBS["restarted"])
        yield "restart" if is_restart else "file" if step.kind == "fetch" else step.kind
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


def _interruptions(reports: Sequence[HostReport], is_done: bool) -> str:
    """Return the sentences on the workloads that are interrupted, if any are."""
    named: dict[str, int] = {}
    emptied: dict[str, list[str]] = {"drain": [], "reboot": []}
    for report in reports:
        hit = {name for risk in report.disruptions if risk.stops_workloads for name in risk.workloads}
        hit |= {change.path for change in report.changes if change.kind == "restart-container"}
        for kind in emptied.keys() & set(_kinds(report, is_done)):
            emptied[kind].append(report.name)
        if hit:
            named[report.name] = len(hit)
    sentences = []
    if named:
        workloads = f"{counted(sum(named.values()), 'workload')} on {host_list(list(named), MOST_HOSTS)}"
        sentences.append(f"This {'interrupted' if is_done else 'interrupts'} {workloads}.")
    for kind, hosts in emptied.items():
        if hosts:
            sentences.append(f"The {kind} {EMPTYING[kind][is_done]} on {host_list(hosts, MOST_HOSTS)}.")
    return " ".join(sentences)


def _with_stage(reports: Sequence[HostReport], status: StageStatus, name: str | None = None) -> str:
    """List the hosts that have a stage with this status and, if one is given, this name."""
    found = (
        report.name
        for report in reports
        if any(stage.status == status and name in (None, stage.name) for stage in report.stages)
    )
    return host_list(list(found), MOST_HOSTS)


def _still_to_come(reports: Sequence[HostReport]) -> Iterator[str]:
    """Yield a sentence for each reason why the totals are not the whole of the run."""
    if hosts := _with_stage(reports, "waiting", "reboot"):
        yield f"The later stages will add to this, and may reboot {hosts}."
    elif _with_stage(reports, "waiting"):
        yield "The later stages will add to this."
    if hosts := _with_stage(reports, "withheld"):
        yield f"The run stops on {hosts} at the stage that needs permission."
    if provisional := [report.name for report in reports if report.is_provisional]:
        yield f"gpunode plans {host_list(provisional, MOST_HOSTS)} again after the earlier operations."


def _drift_left(reports: Sequence[HostReport]) -> list[str]:
    """Return the sentence on drift that the run does not end, if there is any."""
    hosts = host_list([report.name for report in reports if report.keeps_drift], MOST_HOSTS)
    return [f"Drift remains on {hosts}."] if hosts else []


def of_plan(reports: Sequence[HostReport]) -> Line:
    changing = [report for report in reports if report.status != "failed" and any(_kinds(report, False))]
    if not changing:
        if any(report.is_provisional for report in reports):
            return " ".join(["No change is known yet.", *_still_to_come(reports)]), "yellow"
        if (drift := _drift_left(reports)) and not any(report.is_bad for report in reports):
            return f"Plan: change nothing. {drift[0]}", "yellow"
        left = [report.name for report in reports if report.falls_short or report.keeps_drift]
        if short := host_list(left, MOST_HOSTS):
            return f"Plan: change nothing. That leaves {short} as described above.", "red"
        return "No change needed.", "green"
    actions = _actions(Counter(kind for report in changing for kind in _kinds(report, False)), False)
    stopped = _interruptions(changing, False)
    later = list(
        _still_to_come([report for report in reports if report.status == "pending" or report.is_provisional])
    )
    sentences = [
        f"Plan{' so far' if later else ''} for {counted(len(changing), 'host')}: {actions}.",
        stopped or ("These changes stop no workload." if later else "No workload stops."),
    ]
    risks = (risk for report in changing for risk in report.disruptions)
    labels = ['"risk:"'] if any(not (risk.stops_workloads and risk.workloads) for risk in risks) else []
    labels += ['"note:"'] if any(report.notices for report in changing) else []
    if labels:
        sentences.append(f"Also read the lines that begin {' or '.join(labels)}.")
    if left := [report.name for report in reports if report.has_unfixable_errors]:
        later.append(f"It does not fix every error on {host_list(left, MOST_HOSTS)}.")
    return " ".join(sentences + later + _drift_left(reports)), "red" if stopped else "yellow"


def of_result(reports: Sequence[HostReport]) -> Line:
    changed = [report for report in reports if report.applied]
    failed = (report for report in reports if report.outcome not in (None, "refused"))
    tried = [report for report in failed if report.stages or not report.applied]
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
    if left := [report.name for report in reports if report.status == "errors"]:
        sentences.append(f"Errors remain on {host_list(left, MOST_HOSTS)}.")
    sentences += _drift_left(reports)
    sentences += [f"The run's id is {run}." for run in {report.run for report in reports if report.run}]
    return " ".join(sentences), "red" if any(report.is_bad for report in reports) else "green"
