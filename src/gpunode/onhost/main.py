"""The requests that a host answers."""

import contextlib
import json
import os
from typing import Any, Dict

from . import late_imports, outgoing
from .collect import collector
from .failure import REFUSED, ROLLED_BACK, UNFINISHED, Failure
from .journal import lock as run_lock
from .kind import relay as guests
from .redact import masking
from .system.detach import detach
from .system.tree import Tree

REPLY_MARK = "gpunode-reply "


def answer(tree: Tree, request: Dict[str, Any], probe: str) -> Dict[str, Any]:
    """Unless it places a file, a snapshot, taken after the plan and the container checks if it has them."""
    reply: Dict[str, Any] = {}
    try:
        if "placing" in request:
            from .change import put_file

            return put_file.answer(tree, request["placing"])
        if "words" in request:  # A program said them, and they may quote a file.
            return outgoing.cleaned(tree, request, {"words": request["words"]})
        checks = []
        if request.get("container_checks"):
            from .verify import container_check

            checks = container_check.check_all(request["container_checks"], probe)
        if request.get("plan"):
            from .change import transaction

            checks = transaction.apply(tree, request["plan"], probe)
            reply["applied"] = True
        snapshot = collector.collect(
            tree,
            request["reads"],
            probe,
            request.get("revert"),
            request.get("driver"),
            request.get("deep", False),
            request.get("earlier"),
        )
        if tree.live:
            snapshot["rehearsals"] = None
        if tree.live and "rehearse" in request:
            from .change import rehearse

            snapshot["rehearsals"] = rehearse.for_plan(tree, request["rehearse"])
        if tree.live and "guests" in request:
            snapshot["guests"] = guests.visit(snapshot, request, lambda inner: answer(tree, inner, probe))
        reply["snapshot"] = dict(snapshot, containers=checks)
        if tree.live and request.get("kube_tools"):
            from .collect import kube_clusters

            reply["kube_tools"] = kube_clusters.survey()
        if "plan" in request:
            reply["applied"] = True
    except (Failure, OSError) as error:
        outcome = getattr(error, "outcome", REFUSED)
        if reply.get("applied") and request.get("guests"):
            # Unless it was rolled back, the host is changed, but not all of its kind nodes.
            reply, outcome = {}, outcome if outcome == ROLLED_BACK else UNFINISHED
        reply.update(failure=str(error), outcome=outcome)
    return outgoing.cleaned(tree, request, reply)


def serve(request: Dict[str, Any], probe: str) -> None:
    os.umask(0o022)
    masking.run_key = request["run_key"]
    if os.geteuid() != 0:
        reply = {
            "failure": "gpunode needs root: pass --sudo, or set _sudo in the inventory",
            "outcome": REFUSED,
        }
    else:
        if "plan" in request:
            late_imports.load_all()
            detach()
        run_lock.tokens[:] = request.get("lock_tokens", [])
        reply = answer(Tree(), request, probe)
        run_lock.note_other_run(Tree(), reply)
    with contextlib.suppress(OSError):
        print("\n" + REPLY_MARK + json.dumps(reply), flush=True)
