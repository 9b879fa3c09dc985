"""Whether a plan made just now still does the same as the plan that the user saw."""

from gpunode.plan.plan import Plan


def _changed_kind_nodes(shown: Plan, fresh: Plan) -> list[str]:
    old, new = (
        {name: node.changes for name, node in plan.kind_nodes.items() if node.changes_host}
        for plan in (shown, fresh)
    )
    return [
        f"kind node {name}"
        for name in {**old, **new}
        if name not in old or name not in new or old[name].differences(new[name])
    ]


def reason(shown: Plan, fresh: Plan) -> str | None:
    """Return why `fresh` may not be applied in the place of `shown`, or None if it may."""
    differing = shown.changes.differences(fresh.changes) + _changed_kind_nodes(shown, fresh)
    if not differing:
        return None
    if fresh.host.snapshot.journal.at_work:
        return "another gpunode run is changing it."
    fixed = {finding.rule for finding in shown.findings if finding.edits}
    for finding in fresh.findings:
        if finding.blocked_reason and finding.rule in fixed:
            return f"a planned fix is now blocked. {finding.blocked_reason}"
    subjects = ", ".join(differing[:5])
    return f"the changes that it needs differ from the plan, for {subjects}. Run again to get a new plan."
