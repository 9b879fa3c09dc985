"""Makes the requests that have a host apply, rehearse or verify a plan."""

from typing import cast

from gpunode.onhost.protocol import Changes, PlanRequest, RehearsalRequest, Request
from gpunode.plan import origin, post_apply_checks
from gpunode.plan.plan import Plan


def for_change(plan: Plan, run_id: str = "") -> Request:
    """Return the request that applies the plan, on the host and in its kind nodes."""
    # A kind node's NVML is the host's, and is checked there.
    nodes: dict[str, Request] = {
        node_id: {"plan": {**_transaction(node, run_id), "host_gpus": []}}
        for node_id, node in _kind_nodes_by_id(plan).items()
        if node.changes_host
    }
    return {"plan": _transaction(plan, run_id) if plan.changes_host else None, "guests": nodes}


def for_rehearsal(plan: Plan) -> Request:
    """Return the request that tries the plan's restarts on copies of the engines."""
    nodes: dict[str, Request] = {
        node_id: {"rehearse": _rehearsal(node)}
        for node_id, node in _kind_nodes_by_id(plan).items()
        if node.restarts
    }
    request: Request = {"rehearse": _rehearsal(plan)}
    return {**request, "guests": nodes} if nodes else request


def for_verification(plan: Plan) -> Request:
    """Return the request that starts the test containers. It is empty if there is none to start."""
    nodes: dict[str, Request] = {
        node_id: {"container_checks": checks}
        for node_id, node in _kind_nodes_by_id(plan).items()
        if (checks := post_apply_checks.container_checks(node.host))
    }
    checks = post_apply_checks.container_checks(plan.host) if plan.host.has_gpus else []
    return {"container_checks": checks, "guests": nodes} if checks or nodes else {}


def _kind_nodes_by_id(plan: Plan) -> dict[str, Plan]:
    nodes = plan.host.snapshot.kind_nodes
    return {node.id: plan.kind_nodes[node.name] for node in nodes if node.name in plan.kind_nodes}


def _rehearsal(plan: Plan) -> RehearsalRequest:
    return {
        "files": plan.changes.files.requests(plan.host),
        "loaded": list(plan.host.snapshot.listings),
        "reverts": [run.number for run in plan.changes.runs.reverts],
        "restarts": plan.changes.restarts.requests(plan),
    }


def _transaction(plan: Plan, run_id: str) -> PlanRequest:
    host, changes = plan.host, cast(Changes, {})
    for kind in plan.changes.kinds.values():
        kind.add_to(changes, plan)
    expects_gpus = not (plan.is_revert or host.builds_image)
    checks = post_apply_checks.of_apply if expects_gpus else post_apply_checks.without_gpus
    return {
        **changes,
        **checks(plan),
        "batch": run_id,
        "origin": origin.of_this_run(rule for rules in plan.reasons.values() for rule in rules),
        "revision": host.snapshot.journal.revision,
        "driver_roots": host.driver.roots if host.driver else [],
        "has_gpus": host.snapshot.live and host.has_gpus,
    }
