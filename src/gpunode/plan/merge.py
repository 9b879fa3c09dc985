"""Merges the findings' edits into a plan, and blocks the restarts that would be unsafe on its files."""

from dataclasses import replace

from gpunode.errors import BadFileError
from gpunode.model import permissions
from gpunode.model.edits import Disruption, InstallToolkit, NoSafeFixError, Restart
from gpunode.model.engine import Engine
from gpunode.model.host_state import HostState
from gpunode.model.own_config import difference
from gpunode.plan import simulate
from gpunode.plan.plan import Plan
from gpunode.rules.diagnose import block_if_interrupted
from gpunode.rules.rule import Finding


def make_plan(host: HostState, findings: list[Finding]) -> Plan:
    """Return the plan for these findings, with one change for each file and one restart for each engine."""
    plan = _merged(host, findings)
    for engine in plan.host_afterwards().engines if plan.restarts else []:
        if engine.unit_name in plan.restarts and (reason := _check_restart(plan, engine)):
            rest = [
                blocked(finding, reason) if _restarts(finding, engine) else finding
                for finding in plan.findings
            ]
            return make_plan(host, block_if_interrupted(host, rest))
    return plan


def blocked(finding: Finding, reason: str) -> Finding:
    """Return the finding without its fix."""
    return replace(finding, edits=(), blocked_reason=reason)


def installs_toolkit(finding: Finding) -> bool:
    return any(isinstance(edit, InstallToolkit) for edit in finding.edits)


def _restarts(finding: Finding, engine: Engine) -> bool:
    return any(isinstance(edit, Restart) and edit.unit == engine.unit_name for edit in finding.edits)


def _check_restart(plan: Plan, then: Engine) -> str | None:
    """Return why the engine may not be restarted. If it may, add what that disrupts to the plan."""
    try:
        then.refuse_hazards()
    except NoSafeFixError as reason:
        return str(reason)
    impact = simulate.impact_of_next_start(plan.host, then)
    if refusal := permissions.fix_refusal(plan.host.snapshot, plan.host.settings, impact):
        return f"The fix restarts {then.unit_name}. {refusal}"
    named = {name for disruption in plan.disruptions for name in disruption.workloads}
    disruptions = [edit for edit in impact if isinstance(edit, Disruption)]
    plan.add(edit for edit in disruptions if edit.stops_new_pods or not named.issuperset(edit.workloads))
    return None


def _merged(host: HostState, findings: list[Finding]) -> Plan:
    plan = Plan(host, list(findings))
    # The user's own settings go last, so that their marks are on whatever the other fixes leave.
    for place, finding in sorted(enumerate(findings), key=lambda found: found[1].rule == difference.RULE_ID):
        try:
            plan.add(finding.edits, finding.rule)
        except BadFileError as problem:
            plan.findings[place] = blocked(finding, str(problem))
    plan.update(files=plan.changes.files.without_unchanged(host))
    bind_to_inputs(plan)
    return plan


def bind_to_inputs(plan: Plan) -> None:
    """Note the change times of the files of each engine that the plan touches, for the host to check."""
    change_times = {
        path: plan.host.snapshot.changed_at(path)
        for engine in plan.host.engines
        if engine.unit_name in plan.restarts or not plan.files.keys().isdisjoint(engine.inputs)
        for path in engine.inputs
    }
    plan.update(files=replace(plan.changes.files, change_times=change_times))
