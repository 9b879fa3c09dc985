"""Folds the findings' edits into one change for each file and one restart for each service."""

import dataclasses

from gpunode.errors import BadFileError
from gpunode.model import permissions
from gpunode.model.edits import (
    RELOAD,
    CloseInterruptedRun,
    DeviceStep,
    Disruption,
    Edit,
    InstallToolkit,
    LoadModule,
    NoSafeFixError,
    Notice,
    ReloadSystemd,
    Restart,
    RestartContainer,
    SetJson,
    SetKernelValue,
    SetLink,
    SetText,
    SetToml,
    StartUnit,
    StopUnit,
    TextEdit,
    Uncordon,
)
from gpunode.model.engine import Engine
from gpunode.model.gpu import resident_pods
from gpunode.model.node import HostState
from gpunode.model.toolkit import impact
from gpunode.plan import simulate
from gpunode.plan.plan import DRAIN, JOURNAL, PACKAGES, UNCORDON, FileChange, Plan
from gpunode.rules.diagnose import behind_interrupted_run
from gpunode.rules.rule import Finding


def make_plan(host: HostState, findings: list[Finding]) -> Plan:
    plan = _folded(host, findings)
    for engine in plan.node_afterwards().engines if plan.restarts else []:
        if engine.unit_name in plan.restarts and (reason := _refusal_of_restart(plan, engine)):
            rest = [
                dataclasses.replace(one, edits=(), blocked_reason=reason) if _restarts(one, engine) else one
                for one in plan.findings
            ]
            return make_plan(host, behind_interrupted_run(host, rest))
    return plan


def _restarts(finding: Finding, engine: Engine) -> bool:
    return any(isinstance(edit, Restart) and edit.unit == engine.unit_name for edit in finding.edits)


def _refusal_of_restart(plan: Plan, then: Engine) -> str | None:
    """Harm that is permitted goes into the plan."""
    try:
        then.refuse_hazards()
    except NoSafeFixError as reason:
        return str(reason)
    harm = simulate.harm_of_next_start(plan.host, then)
    if refusal := permissions.refusal(plan.host.snapshot, plan.host.settings, harm):
        return refusal
    named = {name for one in plan.disruptions for name in one.workloads}
    for edit in harm:
        if isinstance(edit, Disruption) and (edit.stops_new_pods or not named.issuperset(edit.workloads)):
            add_edit(plan, edit)
    return None


def _folded(host: HostState, findings: list[Finding]) -> Plan:
    plan = Plan(host)
    for finding in findings:
        try:
            # A fix goes in whole or not at all.
            plan.files = _with_file_edits(host, plan.files, finding.edits)
        except BadFileError as problem:
            finding = dataclasses.replace(finding, edits=(), blocked_reason=str(problem))
        plan.findings.append(finding)
        for edit in finding.edits:
            reasons = plan.reasons.setdefault(add_edit(plan, edit), [])
            if finding.rule not in reasons:
                reasons.append(finding.rule)
    plan.files = {
        path: change
        for path, change in plan.files.items()
        if change.link
        or change.before != change.after
        or (change.after is None and not host.snapshot.is_absent(path))
    }
    bind_to_inputs(plan)
    return plan


def bind_to_inputs(plan: Plan) -> None:
    for engine in plan.host.engines:
        if engine.unit_name in plan.restarts or not plan.files.keys().isdisjoint(engine.inputs):
            plan.change_times.update((path, plan.host.snapshot.changed_at(path)) for path in engine.inputs)


def _with_file_edits(
    host: HostState, files: dict[str, FileChange], edits: tuple[Edit, ...]
) -> dict[str, FileChange]:
    files = dict(files)
    for edit in edits:
        if isinstance(edit, SetLink):
            files[edit.path] = FileChange(
                edit.path, host.snapshot.file(edit.path).sha256, None, None, edit.target
            )
        elif isinstance(edit, SetText) and edit.text is None and host.snapshot.file(edit.path).link:
            # Only the link goes, so its target's text is no part of the diff.
            files[edit.path] = FileChange(edit.path, host.snapshot.file(edit.path).sha256, None, None)
        elif isinstance(edit, TextEdit):
            text = host.snapshot.text(edit.path)
            change = files.get(
                edit.path, FileChange(edit.path, host.snapshot.file(edit.path).sha256, text, text)
            )
            validator = edit.validator if isinstance(edit, SetToml | SetJson) else change.validator
            try:
                files[edit.path] = dataclasses.replace(
                    change, after=edit.apply(change.after), validator=validator
                )
            except BadFileError as problem:
                raise problem.at(edit.path) from None
    return files


def add_edit(plan: Plan, edit: Edit) -> str:
    """Takes in what is not a file, and returns the name of what the edit is about."""
    match edit:
        case Restart():
            earlier = plan.restarts.get(edit.unit, edit)
            if earlier.how == "restart" != edit.how:  # A restart does all that a reload would.
                earlier, edit = edit, earlier
            handlers = {**earlier.handlers, **edit.handlers}
            handlers.update({name: binary for name, binary in earlier.handlers.items() if binary})
            plan.restarts[edit.unit] = dataclasses.replace(
                edit, handlers=handlers, default=edit.default or earlier.default
            )
            return edit.unit
        case RestartContainer():
            plan.container_restarts = list(dict.fromkeys([*plan.container_restarts, edit.name]))
            return edit.name
        case StartUnit():
            plan.starts = list(dict.fromkeys([*plan.starts, edit.unit]))
            return edit.unit
        case ReloadSystemd():
            _add_reload(plan)
            return RELOAD
        case StopUnit():
            plan.stops.append(edit.unit)
            return edit.unit
        case Disruption():
            plan.disruptions = list(dict.fromkeys([*plan.disruptions, edit]))
            return DRAIN if edit.disrupts_workloads else edit.subject
        case Notice():
            plan.notices = list(dict.fromkeys([*plan.notices, edit.text]))
            return edit.text
        case InstallToolkit():
            plan.packages = edit
            return PACKAGES
        case Uncordon():
            plan.uncordons = True
            return UNCORDON
        case CloseInterruptedRun():
            plan.closes_interrupted_run = True
            return JOURNAL
        case LoadModule():
            plan.loads = list(dict.fromkeys([*plan.loads, edit.name]))
            return edit.name
        case SetKernelValue():
            plan.kernel_values[edit.path] = edit
        case DeviceStep():
            plan.devices[edit.path] = edit
    return edit.path


def _add_reload(plan: Plan) -> None:
    """One that is not permitted is put off, since the units work without it."""
    harm = impact.by_reload(plan.host.snapshot)
    if not harm:
        plan.reload = "if-safe"  # The host looks again just before it does.
    elif permissions.refusal(plan.host.snapshot, plan.host.settings, harm):
        plan.reload = "owed"
    else:
        plan.reload = "forced"
        for edit in [*harm, *resident_pods.restarts_after_reload(plan.host.snapshot)]:
            add_edit(plan, edit)
