"""The plan that undoes on a host the last run, the run with a given id, or all of them."""

import math
from collections.abc import Callable
from itertools import product

from gpunode.errors import FileError, RefusalError
from gpunode.formats import run_id
from gpunode.model import kind, permissions
from gpunode.model.access import methods
from gpunode.model.edits import Disruption, Edit, NoSafeFixError, Notice, ReloadSystemd, Uncordon
from gpunode.model.engine import Engine, is_nvidia
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.gpu.devices import UNITS
from gpunode.model.host_state import HostState
from gpunode.model.settings import Settings
from gpunode.model.snapshot.journal import JournalRun, Undo, UndoFile
from gpunode.model.snapshot.model import Snapshot, Unit
from gpunode.model.toolkit import impact
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.onhost.journal.history import UNINSTALL, UNINSTALL_NUMBER
from gpunode.plan import losses, simulate
from gpunode.plan.changes.change_set import ChangeSet
from gpunode.plan.merge import bind_to_inputs
from gpunode.plan.plan import Plan
from gpunode.plan.revert import latest_run, named_run, relapses
from gpunode.plan.revert.latest_run import Choice, LastRun


def plan_revert(snapshot: Snapshot, settings: Settings, choice: Choice | None = None) -> Plan:
    """Plan the revert of a host and its kind nodes. `choice` is the latest run among several hosts.

    Raise `RefusalError` if any part of it must not be done: half a revert is neither state.
    """
    host = HostState(snapshot, settings)
    if reason := unread_kind_node(host):
        raise RefusalError(
            f"Nothing is reverted, because {reason}. "
            "To leave the kind nodes out, set gpu_runtimes to a list without kind."
        )
    nodes = {node.name: node.snapshot for node in kind.nodes(host) if node.snapshot}
    if settings.revert == UNINSTALL:  # The host has widened what there is to undo.
        settings = settings.model_copy(update={"revert": "all"})
    if run_id.parse(settings.revert):
        return _plan_named(snapshot, nodes, settings, choice)
    if settings.revert != "last" or choice is None:
        # A host and its kind nodes share a clock, so it does not matter how far off that is.
        choice = latest_run.choose({snapshot.host: latest_run.last_runs(snapshot, 0, math.inf)})
    if choice.refusal and settings.revert != "all" and any(part.undo for part in (snapshot, *nodes.values())):
        raise RefusalError(f"Nothing is reverted. {choice.refusal}")
    latest = choice.run

    def plan_of(part: Snapshot, wanted: Settings) -> Plan:
        key = latest_run.key_of(part, snapshot.host)
        if part.undo is None or settings.revert == "all" or (latest and key == latest.key):
            return _plan_one(part, wanted, in_kind_node=part is not snapshot)
        plan = _plan_one(part.model_copy(update={"undo": None}), wanted)
        plan.add([Notice(_why_it_stays(part.undo.last_apply, latest))])
        return plan

    return _with_kind_nodes(plan_of, snapshot, nodes, settings)


def _plan_named(
    snapshot: Snapshot, nodes: dict[str, Snapshot], settings: Settings, choice: Choice | None
) -> Plan:
    run = settings.revert
    parts = [entry for part in (snapshot, *nodes.values()) for entry in part.named_run]
    choice = choice or named_run.choose(run, {snapshot.host: parts})
    if refusal := choice.refusal or named_run.blocker(run, parts):
        raise RefusalError(f"Nothing is reverted. {refusal}")
    is_possible = any(entry.revert == "possible" for entry in parts)

    def plan_of(part: Snapshot, wanted: Settings) -> Plan:
        undo = part.undo if is_possible else None
        return _plan_one(part.model_copy(update={"undo": undo}), wanted, in_kind_node=part is not snapshot)

    plan = _with_kind_nodes(plan_of, snapshot, nodes, settings)
    if not is_possible:
        plan.add([Notice(named_run.why_skipped(run, parts))])
    elif any(entry.revert == "packages" for entry in parts):
        plan.add(
            [
                Notice(
                    "The packages that the run installed are kept, with their repositories, files "
                    "and services."
                )
            ]
        )
    return plan


def _with_kind_nodes(
    plan_of: Callable[[Snapshot, Settings], Plan],
    snapshot: Snapshot,
    nodes: dict[str, Snapshot],
    settings: Settings,
) -> Plan:
    plan = plan_of(snapshot, settings)
    for name, node in nodes.items():
        try:
            plan.kind_nodes[name] = plan_of(node, kind.settings_inside(settings))
        except RefusalError as refusal:
            raise RefusalError(f"In kind node {name}: {refusal}") from None
    return plan


def unread_kind_node(host: HostState) -> str | None:
    """Name a kind node whose journal is out of reach, and so may hold the latest run."""
    nodes = kind.nodes(host)
    if unread := next((node for node in nodes if node.error), None):
        return f"kind node {unread.name} cannot be read: {str(unread.error).rstrip('.')}"
    if host.settings.revert == "all" or not kind.is_in_scope(host.settings):
        return None
    # A Docker that is down shows no node at all, and a revert may be what brings it back.
    dockers = [engine for engine in host.engines if isinstance(engine, Docker) and engine.live]
    stored = (found for engine in dockers for store in methods.stores(engine) for found in store.containers)
    running = {node.id for node in nodes}
    for found in stored:
        if found.is_kind_node and methods.MOUNTS in found.asks_by and found.id not in running:
            return f"kind node {found.name} is stopped, and may hold the latest run. Start it first"
    return None


def _why_it_stays(run: JournalRun, latest: LastRun | None) -> str:
    if latest is None:
        return f"The last change here, {run}, is kept, because it was made after this revert began."
    text = (
        f"The last change here, {run}, is kept. A revert undoes only the latest run, which is {latest.name}."
    )
    if run_id.time_of(run.batch) or run_id.time_of(latest.key):
        return text
    return f"{text} Neither run has an id, so they may be parts of one rollout. {latest_run.BY_HAND}"


def _plan_one(snapshot: Snapshot, settings: Settings, in_kind_node: bool = False) -> Plan:
    # Under gpu_fix an engine is read as if its files were fixed, and a revert fixes nothing.
    settings = settings.model_copy(update={"fix": ()})
    plan, undo = Plan(HostState(snapshot, settings), changes=ChangeSet(is_revert=True)), snapshot.undo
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
        raise RefusalError("\n".join(["Nothing is reverted, because of these files:", *conflicts]))
    plan.changes = plan.changes.reverting(undo)
    try:
        then = plan.host_afterwards()
        _refuse_shared_engines(plan.host, undo)
        edits = _edits(plan, undo, then)
    except (NoSafeFixError, FileError) as reason:
        raise RefusalError(f"Nothing is reverted. {reason}") from None
    plan.add(edits)
    consequences = _consequences(plan, then, in_kind_node)
    if refusal := permissions.refusal(snapshot, settings, [*edits, *consequences]):
        raise RefusalError(f"Nothing is reverted. {refusal}")
    plan.add(consequences)
    bind_to_inputs(plan)
    return plan


def _refuse_shared_engines(host: HostState, undo: Undo) -> None:
    """Refuse if a later run changed another file of the same engine, since one may rely on the other."""
    for engine in host.engines if undo.later and not undo.runs[-1].is_revert else []:
        inputs = set(engine.inputs)
        later = [run for run, files in reversed(undo.later) if not inputs.isdisjoint(files)]
        if later and any(file.differs and file.path in inputs for file in undo.files):
            standing = named_run.Standing("after-later-runs", tuple(dict.fromkeys(later)))
            raise NoSafeFixError(standing.sentence(host.settings.revert))


def _consequences(plan: Plan, then: HostState, in_kind_node: bool) -> list[Edit]:
    """Say what will fail again, and name the containers that it will hit."""
    faults, lost = relapses.of(plan, then, in_kind_node), losses.lost_by(plan, then)
    notices = [*map(relapses.sentence, faults), *(f"{text}." for text in losses.sentences(plan.host, lost))]
    broken = set(product(map(methods.name_of, plan.host.engines), relapses.methods_broken(faults)))
    return [*map(Notice, notices), *losses.disruptions(plan, lost | broken)]


def _edits(plan: Plan, undo: Undo, then: HostState) -> list[Edit]:
    """Return what a revert needs beside the changes that it puts back: restarts, disruptions and notices."""
    now, snapshot = plan.host, plan.host.snapshot
    runs = ", ".join(dict.fromkeys(str(run) for run in undo.runs if run.number != UNINSTALL_NUMBER))
    edits: list[Edit] = [Notice(f"This undoes {runs}.")] if runs else []
    edits += map(Notice, undo.kept)
    edits += [edit for changes in plan.changes.kinds.values() for edit in changes.impact_of_revert(now)]
    if snapshot.live and snapshot.systemd and any(path.startswith(UNITS + "/") for path in plan.files):
        edits.append(ReloadSystemd())
    for toolkit in now.toolkits:
        if toolkit.config_path in plan.files:
            edits += _toolkit_impact(toolkit, then)
    without_cri = [engine for engine in then.engines_without_pods if isinstance(engine, Containerd)]
    engines = {engine.unit_name for engine in [*then.engines, *without_cri]}
    for unit in undo.restarts if snapshot.live else []:
        if unit not in engines and unit in snapshot.units and snapshot.units[unit].meant_to_run:
            problems = "; ".join(map(str, then.file_problems))
            why = problems or "it is not listed in gpu_runtimes, or runs no pods"
            raise NoSafeFixError(f"{unit} would need a restart, but {why}.")
    for engine in then.engines if snapshot.live else []:
        edits += _engine_edits(plan, undo, engine)
    for engine in without_cri if snapshot.live else []:
        edits += _turning_cri_off(undo, engine)
    if snapshot.cluster and snapshot.cluster.has_our_cordon and not snapshot.cluster.cordon_is_claimed_until:
        edits.append(Uncordon())
    return edits


def _engine_edits(plan: Plan, undo: Undo, then: Engine) -> list[Edit]:
    now = plan.host
    same = [engine for engine in now.engines if engine.unit_name == then.unit_name]
    inputs = {path for engine in [then, *same] for path in engine.inputs}
    inputs.update(then.handlers.values())  # k3s finds a binary that has come back only as it starts.
    must_restart = _has_loaded_the_change(then, [file for file in undo.files if file.path in inputs], undo)
    if must_restart or not inputs.isdisjoint(plan.files):
        then.refuse_hazards()  # Also one that is stopped must still be able to start.
    elif not any(toolkit.config_path in plan.files for toolkit in now.toolkits):
        return []
    return [*simulate.impact_of_next_start(now, then), *(then.activate({}) if must_restart else [])]


def _turning_cri_off(undo: Undo, then: Engine) -> list[Edit]:
    files = [file for file in undo.files if file.path in then.inputs]
    if not files or then.unit is None:
        return []
    # One that has run since before the apply has nothing to go back to.
    was_restarted = _was_restarted(then.unit_name, then.unit, undo)
    edits = then.activate({}) if was_restarted and (then.live or then.unit.active != "active") else []
    if then.live:
        pods = tuple(workload.name for workload in then.workloads if workload.namespace == "k8s.io")
        when = "" if edits else " at its next start"
        cause = f"Turning CRI off in {then.title}{when} leaves a kubelet unable to start or stop pods"
        edits.append(Disruption(then.unit_name, cause, pods, stops_new_pods=True))
    return edits


def _toolkit_impact(toolkit: Toolkit, then: HostState) -> list[Edit]:
    old = next((later for later in then.toolkits if later.config_path == toolkit.config_path), None)
    if old is None:
        return []
    try:
        keys = (ACCEPT_ENVVAR, ACCEPT_MOUNTS)
        return impact.by_toolkit_values(toolkit, {key: old.value(key) for key in keys})
    except FileError:
        return []


def _has_loaded_the_change(engine: Engine, files: list[UndoFile], undo: Undo) -> bool:
    """Return whether the engine needs a restart. One for no file, as for k3s's detection, is not undone."""
    unit, live = engine.unit, engine.live
    if not files or unit is None:
        return False
    if live is None:
        return True
    if engine.how != "restart" or not any(file.differs for file in files):
        running = {name: handler.binary for name, handler in live.handlers.items() if is_nvidia(name)}
        wanted = {name: binary for name, binary in engine.handlers.items() if is_nvidia(name)}
        return (live.default, running) != (engine.default_handler, wanted)
    return _was_restarted(engine.unit_name, unit, undo)


def _was_restarted(name: str, unit: Unit, undo: Undo) -> bool:
    has_new_invocation = undo.restarts.get(name, unit.invocation) != unit.invocation
    return has_new_invocation or (unit.started or 0) > undo.runs[0].started
