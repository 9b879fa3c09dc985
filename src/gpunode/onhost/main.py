"""The requests that a host answers."""

import contextlib
import json
import os
from typing import cast

from . import late_imports, outgoing
from .collect import collector
from .containers import enclosure
from .failure import REFUSED, ROLLED_BACK, UNFINISHED, Failure
from .journal import lock
from .kind import relay
from .protocol import Reply, Request
from .redact import masking
from .system.detach import detach
from .system.tree import Tree

REPLY_MARK = "gpunode-reply "


def answer(tree: Tree, request: Request, probe: str) -> Reply:
    """Answer a request. Most get a snapshot, taken after their container checks and their plan."""
    reply: Reply = {}
    try:
        if "placing" in request:
            from .change import put_file

            return put_file.answer(tree, request["placing"])
        if "words" in request:  # A program said them, and they may quote a file.
            return _cleaned(tree, request, {"words": request["words"]})
        if "history" in request:
            from .kind import histories

            return histories.answer(tree, request)
        if "leftovers" in request or "forget" in request:
            from .kind import uninstalls

            return uninstalls.answer(tree, request)
        checks = []
        if request.get("container_checks"):
            from .verify import container_check

            checks = container_check.check_all([dict(check) for check in request["container_checks"]], probe)
        plan = request.get("plan")
        if plan:
            from .change import transaction

            checks = transaction.apply(tree, plan, probe)
            reply["applied"] = True
        snapshot = collector.collect(
            tree,
            [dict(group) for group in request["reads"]],
            probe,
            request.get("revert"),
            request.get("driver"),
            request.get("deep", False),
            dict(request.get("earlier") or {}),
        )
        if tree.live:
            snapshot["rehearsals"] = None
        if tree.live and "rehearse" in request:
            from .change import rehearse

            snapshot["rehearsals"] = rehearse.for_plan(tree, request["rehearse"])
        if tree.live and "guests" in request:
            snapshot["guests"] = relay.visit(snapshot, request, lambda inner: answer(tree, inner, probe))
        reply["snapshot"] = dict(snapshot, containers=checks)
        if tree.live and request.get("kube_tools"):
            from .collect import kube_clusters

            reply["kube_tools"] = kube_clusters.collect()
        if "plan" in request:
            reply["applied"] = True
    except (Failure, OSError) as error:
        outcome = getattr(error, "outcome", REFUSED)
        if reply.get("applied") and request.get("guests"):
            # Unless it was rolled back, the host is changed, but not all of its kind nodes.
            reply, outcome = {}, outcome if outcome == ROLLED_BACK else UNFINISHED
        reply.update({"failure": str(error), "outcome": outcome})
    return _cleaned(tree, request, reply)


def _cleaned(tree: Tree, request: Request, reply: Reply) -> Reply:
    return cast(Reply, outgoing.cleaned(tree, dict(request), dict(reply)))


def serve(request: Request, probe: str) -> None:
    """Answer a request on this machine, and print the reply."""
    os.umask(0o022)
    masking.run_key = request["run_key"]
    only_looks = not any(
        map(request.get, ("plan", "placing", "words", "history", "revert", "leftovers", "forget"))
    )
    if only_looks and enclosure.is_application_container():
        reply: Reply = {"snapshot": collector.of_own_container(Tree())}
    elif os.geteuid() != 0:
        text = "gpunode needs root: pass --sudo, or set _sudo in the inventory"
        reply = {"failure": text, "outcome": REFUSED}
    else:
        if "plan" in request:
            late_imports.load_all()
            detach()
        lock.tokens[:] = request.get("lock_tokens", [])
        reply = answer(Tree(), request, probe)
        lock.note_other_run(Tree(), reply)
    with contextlib.suppress(OSError):
        print("\n" + REPLY_MARK + json.dumps(reply), flush=True)
