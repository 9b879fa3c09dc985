"""The reports of `cluster values` and `cluster apply`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from gpunode.cluster.setup.steps import Action, Result, Setup, Step
from gpunode.kube.kubeconfig import Context
from gpunode.kube.objects import labels_of, name_of
from gpunode.report.model import HostReport, Status
from gpunode.report.render.text import Line, diff_lines
from gpunode.report.wording import counted, host_list, lines_of

MOST_NAMED = 8
RESULTS: dict[Result, Line] = {
    "applied": ("applied", "green"),
    "unknown": ("may or may not have been applied", "red"),
    "not-applied": ("not applied", "yellow"),
}
Differences = Mapping[str, Mapping[str, Sequence[str]]]

VERDICTS: dict[Status, Line] = {
    "healthy": ("No change needed.", "green"),
    "changed": ("Changed.", "green"),
    "pending": ("Changes pending.", "yellow"),
    "errors": ("Errors remain.", "red"),
    "failed": ("Failed.", "red"),
}


class ValuesGroup(BaseModel):
    hosts: list[str]
    values: dict[str, Any]


class ReportedObject(BaseModel):
    kind: str
    name: str
    namespace: str | None
    action: Action
    diff: str
    reason: str | None  # Why it is left alone.
    result: Result | None  # None unless it was to be written.


def difference_lines(differences: Differences) -> Iterator[Line]:
    for key, by_value in differences.items():
        yield f"  {key}", "red"
        for value, hosts in by_value.items():
            yield f"    {value} on {host_list(hosts, MOST_NAMED)}", None


def host_lines(reports: Sequence[HostReport]) -> Iterator[Line]:
    """Yield each distinct notice or message once, with the hosts that it applies to."""
    hosts: dict[Line, list[str]] = defaultdict(list)
    for report in reports:
        for notice in report.notices:
            hosts[notice, "yellow"].append(report.name)
        if report.message and report.status in ("failed", "skipped"):
            hosts[report.message, "red" if report.status == "failed" else None].append(report.name)
    for (text, colour), names in hosts.items():
        yield f"[{host_list(names, MOST_NAMED)}] {text}", colour


def objects(setup: Setup) -> list[ReportedObject]:
    return [
        ReportedObject(
            kind=step.manifest["kind"],
            name=step.manifest["metadata"]["name"],
            namespace=step.manifest["metadata"].get("namespace"),
            action=step.action,
            diff=step.diff,
            reason=step.reason or None,
            result=setup.result_of(step) if step.writes else None,
        )
        for step in setup.steps
    ]


def plan_lines(setup: Setup) -> Iterator[Line]:
    for step in setup.writes:
        yield f"{step.action} {step.subject}", "blue"
        yield from diff_lines(lines_of(step.diff))
    yield from _remarks(setup)


def printing_lines(setup: Setup, report: HostReport, context: Context) -> Iterator[Line]:
    """Yield what to know beside printed manifests, with the commands that label the Nodes."""
    yield from _remarks(setup)
    if report.message:
        yield report.message, "red"
        return
    nodes: dict[str, list[str]] = defaultdict(list)
    for step in setup.writes:
        if step.manifest["kind"] == "Node":
            labels = " ".join(f"{key}={value}" for key, value in labels_of(step.manifest).items())
            nodes[labels].append(name_of(step.manifest))
    if nodes:
        text = (
            "The manifests hold no Node, because a prune would delete it. Once they are applied, label the "
            "Nodes: run this command without --print, or run:"
        )
        yield text, "yellow"
    # Several files come from $KUBECONFIG, and a pod's own account has none.
    cluster = [f"--kubeconfig={context.sources[0]}"] if len(context.sources) == 1 else []
    cluster += [f"--context={context.name}"] if context.sources else []
    for labels, names in nodes.items():
        command = ["kubectl", "label", "--overwrite", "nodes", *sorted(names), *labels.split(), *cluster]
        yield f"  `{shlex.join(command)}`", None


def _remarks(setup: Setup) -> Iterator[Line]:
    alike: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for step in setup.steps:
        if step.action == "leave":
            alike[step.manifest["kind"], step.reason].append(step)
    for (_, reason), steps in alike.items():
        verb = "left alone" if steps[0].before else "not created"
        yield f"{verb}: {_subjects(steps)}: {reason}", "red" if steps[0].falls_short else None
    yield from difference_lines(setup.differences)
    yield from ((f"error: {problem}", "red") for problem in setup.problems)
    yield from ((f"note: {notice}", "yellow") for notice in setup.notices)


def result_lines(setup: Setup) -> Iterator[Line]:
    for result, (words, colour) in RESULTS.items():
        if steps := [step for step in setup.writes if setup.result_of(step) == result]:
            yield f"{words}: {_subjects(steps)}", colour


def _subjects(steps: Sequence[Step]) -> str:
    nodes = [step.manifest["metadata"]["name"] for step in steps if step.manifest["kind"] == "Node"]
    others = [step.subject for step in steps if step.manifest["kind"] != "Node"]
    if nodes:
        others.append(f"{'Nodes' if len(nodes) > 1 else 'Node'} {host_list(nodes, MOST_NAMED)}")
    return ", ".join(others)


def of_cluster(setup: Setup, has_failed: bool) -> HostReport:
    done = list(setup.results.values()).count("applied")
    status: Status = "pending" if done < len(setup.writes) else "changed" if done else "healthy"
    status = "failed" if has_failed else "errors" if setup.falls_short else status
    progress = f"{done} of {counted(len(setup.writes), 'change')} applied."
    return HostReport(
        name="cluster",
        status=status,
        message=progress if setup.writes and status in ("failed", "errors") else None,
        applied=done > 0,
        notices=[*setup.problems, *setup.notices],
    )


def of_printing(setup: Setup, has_operator: bool) -> HostReport:
    message = None
    if has_operator and (setup.falls_short or not setup.manifests):
        message = (
            "Nothing is printed, because the GPU Operator sets up this cluster. Run `gpunode cluster values` "
            "with the same hosts, and put its output in the values of the Operator's release."
        )
    elif setup.falls_short:
        message = (
            "Nothing is printed, because the manifests would not be complete. The reason is given above."
        )
    elif not setup.manifests:
        message = (
            "Nothing is printed, because gpunode would own no object in this cluster. For the device plugin, "
            "pass --device-plugin, or run `gpunode cluster values --chart device-plugin` if Helm installs it."
        )
    notices = [*setup.problems, *setup.notices]
    return HostReport(
        name="cluster", status="errors" if message else "healthy", message=message, notices=notices
    )


def verdict(report: HostReport) -> Line:
    words, colour = VERDICTS[report.status]
    return f"{words} {report.message or ''}".strip(), colour
