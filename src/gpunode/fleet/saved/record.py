"""What is saved of a host's plan. An apply makes the same record of its own plan, and compares the two."""

import hashlib
from collections.abc import Iterator

from gpunode.fleet.saved.document import Action, Interruption, SavedHost
from gpunode.fleet.saved.settings import to_save
from gpunode.model.snapshot.recognition import lenders
from gpunode.onhost.redact.masking import starred
from gpunode.plan.changes.change_set import DRAIN
from gpunode.plan.plan import Plan
from gpunode.report.model import HostReport
from gpunode.report.wording import lines_of

HOST = "host"
ANY_POD = "any pod, since the Node is drained"


def of_host(report: HostReport, plan: Plan) -> SavedHost:
    """Return the record of a host that was read. It has nothing that differs from run to run."""
    settings, from_inventory = to_save(plan.host.settings)
    actions = list(_actions(report))
    # Without a change, nothing rests on the host's files.
    parts = {"": plan} if actions else {}
    parts |= {name: node for name, node in plan.kind_nodes.items() if node.changes_host}
    uuid, nodes = plan.host.snapshot.system_uuid, plan.host.snapshot.kind_nodes
    return SavedHost(
        settings=settings,
        from_inventory=from_inventory,
        fixes=sorted({finding.rule for finding in report.findings if finding.fix == "planned"}),
        actions=actions,
        interruptions=list(_interruptions(report)),
        inputs=dict(sorted(entry for name, part in parts.items() for entry in _inputs(name, part).items())),
        journals={_label(name): parts[name].host.snapshot.journal.revision for name in sorted(parts)},
        machines={
            HOST: hashlib.sha256(ascii(uuid).encode()).hexdigest()[:16],  # It may be the private machine-id.
            **dict(sorted((_label(node.name), node.id) for node in nodes if node.name in parts)),
        },
    )


def _label(kind_node: str) -> str:
    return f"kind node {kind_node}" if kind_node else HOST


def _actions(report: HostReport) -> Iterator[Action]:
    for stage in report.stages:
        if stage.steps:
            yield Action(kind="stage", subject=stage.name, detail=f"{stage.summary} {stage.later}".strip())
        for step in stage.steps:
            yield Action(kind="step", subject=step.text, diff=lines_of(step.diff))
    for change in report.changes:
        yield Action(kind=change.kind, subject=change.path, detail=change.detail, diff=lines_of(change.diff))
    for restart in report.restarts:
        loads = f"also loads {', '.join(restart.also_loads)}" if restart.also_loads else ""
        yield Action(kind=restart.how, subject=restart.unit, detail=loads)


def _interruptions(report: HostReport) -> Iterator[Interruption]:
    """A drain evicts whatever runs by then, and earlier waves move pods, so their names are left out."""
    drains = any(change.kind == DRAIN for change in report.changes)
    for disruption in report.disruptions:
        names = sorted(set(disruption.workloads))
        if drains and disruption.stops_workloads:
            names = [ANY_POD, *(name for name in names if not _is_of_a_pod(name))]
        yield Interruption(**{**disruption.model_dump(), "workloads": names})


def _is_of_a_pod(workload: str) -> bool:
    return workload.count("/") == 2  # namespace/pod/container


def _inputs(kind_node: str, plan: Plan) -> dict[str, float | None]:
    """Return the change times of all that the plan rests on. They show an edit of a masked value too."""
    snapshot = plan.host.snapshot
    lent = (path for file in plan.files.values() for path in lenders(snapshot, file.before, file.after))
    paths = [*plan.files, *lent, *plan.changes.files.change_times]
    prefix = f"{kind_node}:" if kind_node else ""
    return {prefix + starred(path): snapshot.change_times.get(path) for path in paths}
