"""Has a host rehearse the restarts of a plan, and only if there are any."""

import contextlib
from collections.abc import Callable

from gpunode.errors import RefusalError
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.rehearsal import NotRehearsedError
from gpunode.plan import request
from gpunode.plan.plan import Plan


def rehearsed(snapshot: Snapshot, settings: Settings, plan_with: Callable[[Settings], Plan]) -> Plan:
    """Return the plan for these settings. Raise `NotRehearsedError` if the host has more to find out."""
    if snapshot.rehearsals is not None or snapshot.is_saved:
        return plan_with(settings)
    plan = widest = None
    with contextlib.suppress(RefusalError):
        plan = widest = plan_with(settings)
    if plan is None or any(found.blocked_reason for part in plan.with_kind_nodes for found in part.findings):
        # A restart that waits for permission is rehearsed too: it may turn out to need none, or to fail.
        permitted = settings.model_copy(update={"allow": (*settings.allow, "disrupt"), "drain": False})
        with contextlib.suppress(RefusalError):
            widest = plan_with(permitted)
    if widest and any(part.restarts for part in widest.with_kind_nodes):
        raise NotRehearsedError(dict(request.for_rehearsal(widest)))
    return plan or plan_with(settings)
