"""Whether a plan made just now still does what the one that the user saw does."""

from gpunode.plan.plan import Plan


def _work(plan: Plan) -> dict[str, object]:
    """By what each part is about. Whom it disrupts may differ: consent to that is general."""
    files = {path: (file.sha256, file.after, file.link) for path, file in plan.files.items()}
    return {
        **{
            path: (files.get(path), plan.change_times.get(path)) for path in [*plan.files, *plan.change_times]
        },
        **plan.devices,
        **plan.kernel_values,
        **plan.restarts,
        "the kernel's modules": (plan.loads, plan.unloads),
        "the state of systemd's units": (plan.starts, plan.stops, bool(plan.reload)),
        "the toolkit's packages": plan.packages,
        "the journal": (plan.reverts, plan.closes_interrupted_run),
        **{
            f"kind node {name}": _work(guest) for name, guest in plan.kind_nodes.items() if guest.changes_host
        },
    }


def reason(shown: Plan, fresh: Plan) -> str | None:
    """None if `fresh` may be carried out in the place of `shown`."""
    old, new = _work(shown), _work(fresh)
    made_since = shown.devices.keys() - fresh.devices.keys()  # By the driver, or by our own unit.
    differing = [one for one in {**old, **new} if old.get(one) != new.get(one) and one not in made_since]
    if not differing:
        return None
    if fresh.host.snapshot.journal.at_work:
        return "another gpunode run is changing it."
    fixed = {finding.rule for finding in shown.findings if finding.edits}
    blocked_reason = [
        one.blocked_reason for one in fresh.findings if one.blocked_reason and one.rule in fixed
    ]
    if blocked_reason:
        return f"since the plan was made, a fix has come to be withheld. {blocked_reason[0]}"
    return f"what it needs has changed since the plan was made, for {', '.join(differing[:5])}; run again."
