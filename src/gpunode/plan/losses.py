"""Keeps a plan from taking away a way of getting a GPU, unless it says so and the user has allowed it."""

import dataclasses
from collections.abc import Collection

from gpunode.model import permissions
from gpunode.model.access import methods
from gpunode.model.edits import Disruption, Edit, Notice, SetToml
from gpunode.model.engine import Engine, is_nvidia
from gpunode.model.node import HostState
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.plan.merge import make_plan
from gpunode.plan.plan import Plan
from gpunode.rules.diagnose import behind_interrupted_run
from gpunode.rules.rule import Finding

Loss = tuple[str, str]  # An engine's unit or name, and one of `ways`.

# The toolkit's key that turns each way off.
KEYS = {
    methods.MOUNTS: ACCEPT_MOUNTS,
    **dict.fromkeys((methods.ENVVAR, methods.GPUS_FLAG, methods.HOOK), ACCEPT_ENVVAR),
}


def _pairs(now: HostState, then: HostState) -> list[tuple[Engine, Engine]]:
    later = {methods.name_of(engine): engine for engine in then.engines}
    return [
        (engine, later[methods.name_of(engine)]) for engine in now.engines if methods.name_of(engine) in later
    ]


def lost_by(plan: Plan, then: HostState) -> set[Loss]:
    return {
        (methods.name_of(before), way)
        for before, after in _pairs(plan.host, then)
        for way in methods.working(plan.host, before, as_running=before.unit_name in plan.restarts)
        - methods.working(then, after)
    }


def sentences(host: HostState, lost: Collection[Loss]) -> list[str]:
    """Says what is lost, in one sentence for each engine."""
    found = []
    for engine in host.engines:
        own = sorted(way for name, way in lost if name == methods.name_of(engine))
        # Without its handler, the ways of asking it need no mention.
        own = [way for way in own if way.startswith(methods.HANDLER)] or own
        if own:
            kinds = ", or that ".join(map(methods.in_words, own))
            found.append(f"Afterwards, {engine.name} gives no GPU to containers that {kinds}")
    return found


def harm(plan: Plan, lost: Collection[Loss]) -> list[Edit]:
    """Names the containers that rely on what is lost, and that the plan has not named yet."""
    named = {name for one in plan.disruptions for name in one.workloads}
    return [
        edit
        for engine in plan.host.engines
        for edit in methods.harm(
            engine, [way for name, way in lost if name == methods.name_of(engine)], named
        )
    ]


def _is_asked_for(host: HostState, finding: Finding, way: str) -> bool:
    """Whether the user has asked for this very loss, and not only for something that brings it about."""
    settings = host.settings
    if finding.rule in settings.fix:
        return True
    # The last two are the default itself: runc, or containerd's old table, pointed at the toolkit.
    if way in (methods.DEFAULT, methods.HANDLER + "runc", methods.HANDLER + "default"):
        return settings.default_runtime is False
    turns_off = any(
        isinstance(edit, SetToml) and edit.values.get(KEYS.get(way, ())) is False for edit in finding.edits
    )
    return turns_off and KEYS[way] in settings.toolkit_config


def _without_default(plan: Plan, then: HostState) -> str | None:
    """A tree has no test container, so nothing later would catch a default that cannot start."""
    for before, after in [] if then.snapshot.live else _pairs(plan.host, then):
        default = after.default_handler
        binary = after.handlers.get(default, "")
        is_new = (default, binary) != (before.default_handler, before.handlers.get(default, ""))
        if is_nvidia(default) and is_new and not after.locate(binary):
            return (
                f"{after.name} would start no container, because this tree has no {binary or 'toolkit'} "
                f"for its default runtime, {default}. Install the toolkit in the tree first."
            )
    return None


def _judged(plan: Plan, finding: Finding, lost: set[Loss], has_no_default: bool) -> Finding:
    """Adds to a fix what it gives up, or withholds it."""
    host = plan.host
    alone = make_plan(host, [finding])
    then = alone.node_afterwards()
    refusal = _without_default(alone, then) if has_no_default else None
    own = lost & lost_by(alone, then)
    edits: list[Edit] = [*harm(plan, own)]
    for text in sentences(host, own):
        if all(_is_asked_for(host, finding, way) for _, way in own):
            edits.append(Notice(f"{text}."))
        else:
            edits.append(Disruption(finding.rule, text, disrupts_workloads=False))
    if refusal := refusal or permissions.refusal(host.snapshot, host.settings, [*finding.edits, *edits]):
        return dataclasses.replace(finding, edits=(), blocked_reason=refusal)
    return dataclasses.replace(finding, edits=(*finding.edits, *edits))


def careful_plan(host: HostState, findings: list[Finding]) -> Plan:
    """Makes the plan. A loss that no one fix accounts for is not given up, so the host rolls it back."""
    plan = make_plan(host, findings)
    if not (plan.files or plan.restarts):
        return plan
    then = plan.node_afterwards()
    lost, has_no_default = lost_by(plan, then), bool(_without_default(plan, then))
    if not (lost or has_no_default):
        return plan
    judged = [_judged(plan, one, lost, has_no_default) if one.edits else one for one in plan.findings]
    plan = make_plan(host, behind_interrupted_run(host, judged))
    for alone in (make_plan(host, [one]) for one in plan.findings if one.edits):
        plan.given_up |= lost & lost_by(alone, alone.node_afterwards())
    return plan
