"""A report as lines for a terminal, each with its colour."""

from collections.abc import Iterable, Iterator

from gpunode.formats.terminal import printable
from gpunode.report import model
from gpunode.report.render.wrapping import Verbatim
from gpunode.report.wording import counted

Line = tuple[str, str | None]

SEVERITY_COLOURS = {"error": "red", "warning": "yellow", "advice": "cyan"}
RESULT_COLOURS = {"passed": "green", "failed": "red", "warning": "yellow", "not-checked": "yellow"}
STAGE_COLOURS = {"unchanged": "green", "changed": "green", "blocked": "red", "failed": "red"}
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
ACTIVATIONS = {
    "restart": ("restart", "restarted"),
    "reload": ("reload", "reloaded"),
    "watch": ("wait for the change to be picked up by", "the change was picked up by"),
}
VERDICTS: dict[model.Status, Line] = {
    "healthy": ("No change needed.", "green"),
    "changed": ("Changed.", "green"),
    "pending": ("Changes pending.", "yellow"),
    "errors": ("Errors remain.", "red"),
    "failed": ("Failed.", "red"),
    "not-attempted": ("Not attempted:", "yellow"),
    "saved": ("Saved:", None),
    "skipped": ("Skipped.", None),
}


def lines(report: model.HostReport, plan_was_shown: bool = False) -> list[Line]:
    return safe(_parts(report, plan_was_shown))


def safe(parts: Iterable[Line]) -> list[Line]:
    """Split texts into printable lines. Later lines are indented, so that none passes for a verdict."""
    found: list[Line] = []
    for text, colour in parts:
        first, *further = (printable(line.removesuffix("\r")) for line in text.rstrip("\n").split("\n"))
        indent = " " * (len(first) - len(first.lstrip(" ")) + 2)
        found.append((Verbatim(first) if isinstance(text, Verbatim) else first, colour))
        found += [(Verbatim(indent + line), colour) for line in further]
    return found


def unchecked_rules(report: model.HostReport) -> dict[str, list[str]]:
    """Return the rules that were not checked, by reason."""
    rules: dict[str, list[str]] = {}
    for gap in report.not_checked:
        rules.setdefault(gap.reason, []).append(gap.rule)
    return rules


def _parts(report: model.HostReport, plan_was_shown: bool) -> Iterator[Line]:
    has_news = report.applied or not plan_was_shown
    for stage in report.stages if has_news else []:
        yield from _stage(stage, plan_was_shown)
    for finding in report.findings:
        if finding.fix == "applied":
            yield f"fixed: {finding.rule}", "green"
        elif has_news:
            yield from _finding(finding)
    if not plan_was_shown:
        for change in report.changes:
            yield headline(change), "blue"
            yield from diff_lines(change)
    for restart in report.restarts if has_news else []:
        yield activation(restart, report.applied), "yellow"
        if not restart.stops_workloads and not plan_was_shown:
            yield "  It stops no workload.", None
    if not plan_was_shown:
        for disruption in report.disruptions:
            yield f"disrupts: {disruption.cause}", "red"
            yield from ((f"  {workload}", None) for workload in disruption.workloads)
        yield from ((f"note: {notice}", "yellow") for notice in report.notices)
    for action in report.owed:
        yield f"owed: {action}, put off because it would take GPUs from running containers", "yellow"
    for reason, rules in unchecked_rules(report).items() if has_news else []:
        yield f"not checked: {counted(len(rules), 'rule')}, because {reason}", "yellow"
    for check in report.verification:
        yield from check_lines(check)
    if report.run:
        yield f"run id: {report.run}", None
    verdict, colour = VERDICTS[report.status]
    yield f"{verdict} {report.message or ''}".strip(), colour


def _stage(stage: model.ReportedStage, plan_was_shown: bool) -> Iterator[Line]:
    """Yield a stage's lines, but for the steps that are done: those were logged as they began."""
    colour = STAGE_COLOURS.get(stage.status, "yellow")
    yield f"stage {stage.name}: {stage.status}. {stage.summary}".strip(), colour
    for step in stage.steps:
        if not step.done:
            yield f"  {step.text}", "blue"
            yield from [] if plan_was_shown else diff_lines(step)
    if stage.later:
        yield f"  Later: {stage.later}", None
    for blocker in stage.blockers:
        yield f"  Blocked: {blocker.evidence}", "red"
        yield f"  Remedy: {blocker.remedy}", None
    if stage.blocked_reason:
        yield f"  Not done: {stage.blocked_reason}", "yellow"
    for notice in stage.notices:
        yield f"  note: {notice}", "yellow"


def _because(rules: list[str]) -> str:
    return f"  (for {', '.join(rules)})" if rules else ""


def activation(restart: model.ReportedRestart, applied: bool) -> str:
    return f"{ACTIVATIONS[restart.how][applied]} {restart.unit}{_because(restart.rules)}"


def _finding(finding: model.ReportedFinding) -> Iterator[Line]:
    yield f"{finding.severity}: {finding.rule}", SEVERITY_COLOURS[finding.severity]
    yield f"  {finding.evidence}", None
    if finding.breaks and finding.fix != "planned":
        yield f"  Breaks: {finding.breaks}", None
    yield f"  Remedy: {finding.remedy}", None
    if finding.avoid and finding.fix != "planned":
        yield f"  Avoid: {finding.avoid}", None
    if finding.explains:
        yield f"  Explains: {', '.join(finding.explains)}", None
    if finding.blocked_reason:
        yield f"  Not done: {finding.blocked_reason}", "yellow"


def headline(change: model.Change) -> str:
    what = {
        "link": f"link {change.path} -> {change.detail}",
        "node": f"node {change.path}, character device {change.detail}",
        "setting": f"set {change.path}: {change.detail}",
        "load-module": f"load the kernel module {change.path}",
        "daemon-reload": "systemctl daemon-reload",
        "restart-container": f"restart the container {change.path}, to give it its GPUs back",
        "journal": f"finish {change.detail}",
        "drain": f"cordon and drain Node {change.path or '(not looked up)'}, and uncordon it afterwards",
        "uncordon": f"uncordon Node {change.path}",
    }
    return what.get(change.kind, f"{change.kind} {change.path}") + _because(change.rules)


def diff_lines(change: model.Change | model.Step) -> list[Line]:
    return [(Verbatim(line), DIFF_COLOURS.get(line[0])) for line in change.diff.split("\n")[:-1]]


def check_lines(check: model.Check, brief: bool = False) -> Iterator[Line]:
    """Yield a check's lines. `brief` leaves out the GPUs and the items that are in order."""
    where = "on the host" if check.where == "host" else "in a container"
    versions = f"driver {check.driver_version}, CUDA {check.cuda_version or 'unknown'}"
    detail = "; ".join(filter(None, [check.detail, versions if check.driver_version else ""]))
    yield f"NVML {where}: {check.result.replace('-', ' ')} ({detail})", RESULT_COLOURS[check.result]
    for item in check.items:
        if not (brief and item.result in ("passed", "not-supported")):
            detail = f" ({item.detail})" if item.detail else ""
            yield f"  {item.name}: {item.result.replace('-', ' ')}{detail}", RESULT_COLOURS.get(item.result)
    for gpu in [] if brief else check.gpus:
        yield f"  GPU {gpu.index}: {gpu.name}, {gpu.uuid}, {_memory(gpu)}", None
        for process in gpu.processes:
            where = f" in {process.workload}" if process.workload else ""
            yield f"    held by {process.name} (pid {process.pid}){where}, {_memory(process)}", None


def _memory(holder: model.ReportedGpu | model.ReportedProcess) -> str:
    return "memory unknown" if holder.memory_bytes is None else f"{holder.memory_bytes >> 20} MiB"
