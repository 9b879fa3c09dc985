"""Keeps a plan from taking away an access method, unless it says so and the user has allowed it."""

import dataclasses
from collections.abc import Collection

from gpunode.model import permissions
from gpunode.model.access import methods
from gpunode.model.edits import Disruption, Edit, Notice, SetToml
from gpunode.model.engine import Engine, is_nvidia
from gpunode.model.host_state import HostState
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.plan.merge import blocked, make_plan
from gpunode.plan.plan import Plan
from gpunode.rules.diagnose import block_if_interrupted
from gpunode.rules.rule import Finding

Loss = tuple[str, str]  # An engine's unit or name, and an access method.

# The toolkit's key that turns each method off.
KEYS = {
    methods.MOUNTS: ACCEPT_MOUNTS,
    **dict.fromkeys((methods.ENVVAR, methods.GPUS_FLAG, methods.HOOK), ACCEPT_ENVVAR),
}


def _pairs(now: HostState, then: HostState) -> list[tuple[Engine, Engine]]:
    later = {methods.name_of(engine): engine for engine in then.engines}
    return [(engine, later[name]) for engine in now.engines if (name := methods.name_of(engine)) in later]


def _methods_of(engine: Engine, lost: Collection[Loss]) -> list[str]:
    return [method for name, method in lost if name == methods.name_of(engine)]


def lost_by(plan: Plan, then: HostState) -> set[Loss]:
    """Return the access methods that work now, but not on `then`, the host after the plan."""
    return {
        (methods.name_of(before), method)
        for before, after in _pairs(plan.host, then)
        for method in methods.working(plan.host, before, as_running=before.unit_name in plan.restarts)
        - methods.working(then, after)
    }


def sentences(host: HostState, lost: Collection[Loss]) -> list[str]:
    """Say what is lost, in one sentence for each engine."""
    found = []
    for engine in host.engines:
        own = sorted(_methods_of(engine, lost))
        # Without its handler, the methods of asking it need no mention.
        own = [method for method in own if method.startswith(methods.HANDLER)] or own
        if own:
            kinds = ", or that ".join(map(methods.in_words, own))
            found.append(f"After this change, {engine.title} gives no GPU to containers that {kinds}")
    return found


def disruptions(plan: Plan, lost: Collection[Loss]) -> list[Edit]:
    """Return the disruptions of the containers that rely on what is lost, and that are not named yet."""
    named = {name for disruption in plan.disruptions for name in disruption.workloads}
    found = (methods.disruptions(engine, _methods_of(engine, lost), named) for engine in plan.host.engines)
    return [edit for edits in found for edit in edits]


def _is_asked_for(host: HostState, finding: Finding, method: str) -> bool:
    """Return whether the user has asked for this very loss, and not only for something that causes it."""
    settings = host.settings
    if finding.rule in settings.fix:
        return True
    # The last two are the default itself: runc, or containerd's old table, pointed at the toolkit.
    if method in (methods.DEFAULT, methods.HANDLER + "runc", methods.HANDLER + "default"):
        return settings.default_runtime is False
    turns_off = any(
        isinstance(edit, SetToml) and edit.values.get(KEYS.get(method, ())) is False for edit in finding.edits
    )
    return turns_off and KEYS[method] in settings.toolkit_config


def _without_default(plan: Plan, then: HostState) -> str | None:
    """Return why a tree's new default runtime cannot start, if so. No test container would catch that."""
    for before, after in [] if then.snapshot.live else _pairs(plan.host, then):
        default = after.default_handler
        binary = after.handlers.get(default, "")
        is_new = (default, binary) != (before.default_handler, before.handlers.get(default, ""))
        if is_nvidia(default) and is_new and not after.locate(binary):
            return (
                f"After this fix, {after.name} could not start any container, because this tree has no "
                f'{binary or "toolkit"} for the default runtime "{default}". Install the toolkit in the '
                "tree first."
            )
    return None


def _with_losses(plan: Plan, finding: Finding, lost: set[Loss], has_no_default: bool) -> Finding:
    """Return the finding with what its fix gives up, or blocked if that is not permitted."""
    host = plan.host
    alone = make_plan(host, [finding])
    then = alone.host_afterwards()
    refusal = _without_default(alone, then) if has_no_default else None
    own = lost & lost_by(alone, then)
    edits = disruptions(plan, own)
    for text in sentences(host, own):
        if all(_is_asked_for(host, finding, method) for _, method in own):
            edits.append(Notice(f"{text}."))
        else:
            edits.append(Disruption(finding.rule, text, disrupts_workloads=False))
    if refusal:
        return blocked(finding, refusal)
    if refusal := permissions.fix_refusal(host.snapshot, host.settings, [*finding.edits, *edits]):
        return blocked(finding, f"{finding.remedy} {refusal}")
    return dataclasses.replace(finding, edits=(*finding.edits, *edits))


def careful_plan(host: HostState, findings: list[Finding]) -> Plan:
    """Return the plan. A loss that no one fix accounts for is not given up, so the host rolls it back."""
    plan = make_plan(host, findings)
    if not (plan.files or plan.restarts):
        return plan
    then = plan.host_afterwards()
    lost, has_no_default = lost_by(plan, then), bool(_without_default(plan, then))
    if not (lost or has_no_default):
        return plan
    checked = [
        _with_losses(plan, finding, lost, has_no_default) if finding.edits else finding
        for finding in plan.findings
    ]
    plan = make_plan(host, block_if_interrupted(host, checked))
    alone = [make_plan(host, [finding]) for finding in plan.findings if finding.edits]
    given_up = {loss for single in alone for loss in lost & lost_by(single, single.host_afterwards())}
    plan.update(given_up=tuple(sorted(given_up)))
    return plan
