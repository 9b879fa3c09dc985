"""The plan that takes a host back to where it was before the last run, or before all of them."""

import math

from gpunode.errors import FileError, RefusalError
from gpunode.formats import run_id
from gpunode.model import kind, permissions
from gpunode.model.access import methods
from gpunode.model.edits import (
    DeviceStep,
    Disruption,
    Edit,
    NoSafeFixError,
    Notice,
    ReloadSystemd,
    SetKernelValue,
    StartUnit,
    StopUnit,
    Uncordon,
)
from gpunode.model.engine import Engine, is_nvidia
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.gpu import fabric
from gpunode.model.gpu.devices import UNITS
from gpunode.model.node import HostState
from gpunode.model.settings import Settings
from gpunode.model.snapshot.journal import JournalRun, Undo, UndoFile
from gpunode.model.snapshot.model import Snapshot, from_wire
from gpunode.model.toolkit import impact
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.plan import losses, simulate
from gpunode.plan.merge import add_edit, bind_to_inputs
from gpunode.plan.plan import FileChange, Plan
from gpunode.plan.revert import latest_run, relapses
from gpunode.plan.revert.latest_run import Choice, LastRun


def plan_revert(snapshot: Snapshot, settings: Settings, choice: Choice | None = None) -> Plan:
    """Plans the revert of a host and its kind nodes. `choice` is the latest run among several hosts.

    Raises `RefusalError` if any part of it must not be done: half a revert is neither state.
    """
    host = HostState(snapshot, settings)
    if reason := unread_kind_node(host):
        raise RefusalError(
            f"Nothing is reverted. {reason}. To leave the nodes out, set gpu_runtimes without kind."
        )
    guests = {one.name: one.snapshot for one in kind.nodes(host) if one.snapshot}
    if settings.revert != "last" or choice is None:
        # A host and its kind nodes share a clock, so it does not matter how far off that is.
        choice = latest_run.choose({snapshot.host: latest_run.last_runs(snapshot, 0, math.inf)})
    if choice.refusal and settings.revert != "all" and any(one.undo for one in (snapshot, *guests.values())):
        raise RefusalError(f"Nothing is reverted. {choice.refusal}")
    latest = choice.run

    def plan_of(one: Snapshot, wanted: Settings) -> Plan:
        key = latest_run.key_of(one, snapshot.host)
        if one.undo is None or settings.revert == "all" or (latest and key == latest.key):
            return _plan_one(one, wanted, in_kind_node=one is not snapshot)
        plan = _plan_one(one.model_copy(update={"undo": None}), wanted)
        plan.notices = [_why_it_stays(one.undo.last_apply, latest)]
        return plan

    plan = plan_of(snapshot, settings)
    for name, guest in guests.items():
        try:
            plan.kind_nodes[name] = plan_of(guest, kind.settings_inside(settings))
        except RefusalError as refusal:
            raise RefusalError(f"In kind node {name}: {refusal}") from None
    return plan


def unread_kind_node(host: HostState) -> str | None:
    """Names a kind node whose journal is out of reach, and so may hold the latest run."""
    nodes = kind.nodes(host)
    if unread := next((one for one in nodes if one.error), None):
        return f"kind node {unread.name} cannot be read: {str(unread.error).rstrip('.')}"
    if host.settings.revert == "all" or not kind.is_in_scope(host.settings):
        return None
    # A Docker that is down shows no node at all, and a revert may be what brings it back.
    dockers = [one for one in host.engines if isinstance(one, Docker) and one.live]
    stored = (one for engine in dockers for store in methods.stores(engine) for one in store.containers)
    for one in stored:
        if one.is_kind_node and methods.MOUNTS in one.asks_by and all(node.id != one.id for node in nodes):
            return f"kind node {one.name} is stopped, and may hold the latest run. Start it first"
    return None


def _why_it_stays(run: JournalRun, latest: LastRun | None) -> str:
    if latest is None:
        return f"Its last change, {run}, stays: it was made after this revert had begun."
    text = f"Its last change, {run}, stays: a revert undoes only the latest, which is {latest.name}."
    if run_id.time_of(run.batch) or run_id.time_of(latest.key):
        return text
    return f"{text} Neither has an id, so they may be parts of one rollout. {latest_run.BY_HAND}"


def _plan_one(snapshot: Snapshot, settings: Settings, in_kind_node: bool = False) -> Plan:
    # Under gpu_fix an engine is read as if its files were fixed, and a revert fixes nothing.
    settings = settings.model_copy(update={"fix": ()})
    plan, undo = Plan(HostState(snapshot, settings), is_revert=True), snapshot.undo
    if snapshot.journal.at_work:
        raise RefusalError("Another gpunode run is changing this host now. Wait for it, and run again.")
    if undo is None:
        return plan
    if plan.host.operator.is_installing:
        raise RefusalError(
            "The GPU Operator's installer is changing this host now. Wait for it, and run again."
        )
    merged = undo.runs[0].merged
    if merged > 1 and settings.revert != "all" and not undo.runs[-1].is_revert:
        raise RefusalError(
            f"Nothing is reverted. The journal keeps its oldest {merged} runs as one record, so the last "
            "of them cannot be undone alone. To undo them all, set gpu_revert=all."
        )
    if conflicts := [file.conflict for file in undo.files if file.conflict]:
        raise RefusalError("\n".join(["Nothing can be reverted without losing something:", *conflicts]))
    plan.reverts, plan.unloads = undo.runs, undo.unloads
    plan.files = {
        file.path: FileChange(file.path, None, from_wire(file.now), from_wire(file.then), file.then_link)
        for file in undo.files
        if file.differs
    }
    try:
        then = plan.node_afterwards()
        edits = _edits(plan, undo, then)
    except (NoSafeFixError, FileError) as reason:
        raise RefusalError(f"Nothing is reverted. {reason}") from None
    for edit in edits:
        add_edit(plan, edit)
    consequences = _consequences(plan, then, in_kind_node)
    if refusal := permissions.refusal(snapshot, settings, [*edits, *consequences]):
        raise RefusalError(f"Nothing is reverted. {refusal}")
    for edit in consequences:
        add_edit(plan, edit)
    bind_to_inputs(plan)
    return plan


def _consequences(plan: Plan, then: HostState, in_kind_node: bool) -> list[Edit]:
    """Says what will fail again, and names the containers that it will hit."""
    faults, lost = relapses.of(plan, then, in_kind_node), losses.lost_by(plan, then)
    notices = [*map(relapses.sentence, faults), *(f"{text}." for text in losses.sentences(plan.host, lost))]
    broken = {
        (methods.name_of(one), way) for one in plan.host.engines for way in relapses.ways_broken(faults)
    }
    return [*map(Notice, notices), *losses.harm(plan, lost | broken)]


def _edits(plan: Plan, undo: Undo, then: HostState) -> list[Edit]:
    now, snapshot = plan.host, plan.host.snapshot
    edits: list[Edit] = [Notice(f"This undoes {', '.join(dict.fromkeys(map(str, undo.runs)))}.")]
    edits += map(Notice, undo.kept)
    edits += map(StopUnit, undo.stops)
    edits += map(StartUnit, undo.starts)
    edits += [SetKernelValue(path, seen, value) for path, (seen, value) in undo.settings.items()]
    edits += fabric.harm_of_stopping(snapshot, undo.stops)
    edits += [
        DeviceStep("link" if target else "remove", path, target or "", "", False)
        for path, target in undo.devices.items()
    ]
    edits += impact.by_lost_devices(snapshot, undo.devices)
    if snapshot.live and snapshot.systemd and any(path.startswith(UNITS + "/") for path in plan.files):
        edits.append(ReloadSystemd())
    for toolkit in now.toolkits:
        if toolkit.config_path in plan.files:
            edits += _toolkit_harm(toolkit, then)
    without_cri = [one for one in then.engines_without_pods if isinstance(one, Containerd)]
    engines = {engine.unit_name for engine in [*then.engines, *without_cri]}
    for unit in undo.restarts if snapshot.live else []:
        if unit not in engines and unit in snapshot.units and snapshot.units[unit].meant_to_run:
            problems = (
                "; ".join(map(str, then.file_problems)) or "it is not among gpu_runtimes, or runs no pods"
            )
            raise NoSafeFixError(f"{unit} would need a restart, but {problems}.")
    for engine in then.engines if snapshot.live else []:
        edits += _engine_edits(plan, undo, engine)
    for engine in without_cri if snapshot.live else []:
        edits += _turning_cri_off(undo, engine)
    if snapshot.cluster and snapshot.cluster.has_our_cordon and not snapshot.cluster.cordon_is_claimed_until:
        edits.append(Uncordon())
    return edits


def _engine_edits(plan: Plan, undo: Undo, then: Engine) -> list[Edit]:
    now = plan.host
    inputs = {path for one in [then, *now.engines] if one.unit_name == then.unit_name for path in one.inputs}
    inputs.update(then.handlers.values())  # k3s finds a binary that has come back only as it starts.
    must_restart = _has_loaded_the_change(then, [file for file in undo.files if file.path in inputs], undo)
    if must_restart or not inputs.isdisjoint(plan.files):
        then.refuse_hazards()  # Also one that is stopped must still be able to start.
    elif not any(toolkit.config_path in plan.files for toolkit in now.toolkits):
        return []
    return [*simulate.harm_of_next_start(now, then), *(then.activate({}) if must_restart else [])]


def _turning_cri_off(undo: Undo, then: Engine) -> list[Edit]:
    files = [file for file in undo.files if file.path in then.inputs]
    if not files or then.unit is None:
        return []
    # One that has run since before the apply has nothing to go back to.
    was_restarted = (
        undo.restarts.get(then.unit_name, then.unit.invocation) != then.unit.invocation
        or (then.unit.started or 0) > undo.runs[0].started
    )
    edits = then.activate({}) if was_restarted and (then.live or then.unit.active != "active") else []
    if then.live:
        pods = tuple(one.name for one in then.workloads if one.namespace == "k8s.io")
        when = "" if edits else " at its next start"
        cause = f"Turning CRI off in {then.name}{when} leaves a kubelet unable to start or stop pods"
        edits.append(Disruption(then.unit_name, cause, pods, stops_new_pods=True))
    return edits


def _toolkit_harm(toolkit: Toolkit, then: HostState) -> list[Edit]:
    old = next((one for one in then.toolkits if one.config_path == toolkit.config_path), None)
    if old is None:
        return []
    try:
        return impact.by_toolkit_values(
            toolkit, {key: old.value(key) for key in (ACCEPT_ENVVAR, ACCEPT_MOUNTS)}
        )
    except FileError:
        return []


def _has_loaded_the_change(engine: Engine, files: list[UndoFile], undo: Undo) -> bool:
    """A restart that changed no file, as for k3s's detection, has nothing to go back to."""
    unit, live = engine.unit, engine.live
    if not files or unit is None:
        return False
    if live is None:
        return True
    if engine.how != "restart" or not any(file.differs for file in files):
        running = {name: one.binary for name, one in live.handlers.items() if is_nvidia(name)}
        wanted = {name: binary for name, binary in engine.handlers.items() if is_nvidia(name)}
        return (live.default, running) != (engine.default_handler, wanted)
    was_restarted = undo.restarts.get(engine.unit_name, unit.invocation) != unit.invocation
    return was_restarted or (unit.started or 0) > undo.runs[0].started
