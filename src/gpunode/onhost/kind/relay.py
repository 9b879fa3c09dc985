"""Puts a request to each kind node on the host. Each is a small host, with a journal of its own."""

import os
from functools import partial
from typing import Any, Callable, Dict, List, Optional, Tuple

from ..containers import kind_nodes
from ..failure import BUSY, REFUSED, ROLLED_BACK, UNFINISHED, Failure
from ..protocol import PlanRequest, Reply, Request
from . import namespaces

Answer = Callable[[Request], Reply]
Change = Tuple[str, Optional[int], PlanRequest]  # Its name, a kind node's PID, and its plan.


def visit(snapshot: Dict[str, Any], request: Request, answer: Answer) -> List[Dict[str, Any]]:
    """Ask each kind node, and return the nodes with their snapshots. `snapshot` is the host's.

    Raise `Failure` at the first change that fails, and try no other.
    """
    by_id, plan = request["guests"], request.get("plan")
    changed: List[Change] = [("the host", None, plan)] if plan else []
    nodes = kind_nodes.find(snapshot["sockets"])
    if any("plan" in by_id[key] for key in by_id.keys() - {node["id"] for node in nodes}):
        raise _failure("A kind node has stopped since the plan was made.", REFUSED, changed)
    for node in nodes:
        own_request = by_id.get(node["id"], {})
        has_gpus = node["has_driver"] and snapshot["driver"]["nvml"].get("gpus")
        if not (own_request or has_gpus or request.get("revert")):
            continue  # What is wrong is outside it.
        asked: Request = {**own_request, "reads": request["reads"], "revert": request.get("revert")}
        try:
            work = partial(_answer_inside, answer, asked, snapshot["driver"])
            reply = namespaces.call_inside(node["pid"], work, with_python=bool(own_request))
        except Failure as error:
            reply = {"failure": str(error), "outcome": error.outcome}
        plan = own_request.get("plan")
        if plan and reply.get("applied"):
            changed.append(("kind node " + node["name"], node["pid"], plan))
        elif plan:
            text = f"In kind node {node['name']}: {reply['failure']}"
            raise _failure(text, reply["outcome"], changed)
        node.update(snapshot=reply.get("snapshot"), error=reply.get("failure"))
    return nodes


def _failure(text: str, outcome: str, changed: List[Change]) -> Failure:
    """Roll back what this apply had already changed, latest first. A revert is never undone."""
    if not changed:
        return Failure(text, outcome)
    from . import late_rollback

    lines, is_clean = [text], outcome in (REFUSED, BUSY, ROLLED_BACK)
    for name, pid, plan in reversed(changed):
        undo = partial(late_rollback.undo, plan)
        try:
            if plan["reverts"]:
                reply: Reply = {"problem": "Fix the cause and revert again."}
            else:
                reply = undo() if pid is None else namespaces.call_inside(pid, undo, with_python=False)
        except Failure as error:
            reply = {"failure": str(error)}
        problem = reply.get("problem", reply.get("failure"))
        is_clean = is_clean and not problem
        state = f"was not undone. {problem}" if problem else "was rolled back too."
        lines.append(f"The change to {name} {state}")
    return Failure("\n".join(lines), ROLLED_BACK if is_clean else UNFINISHED)


def _answer_inside(answer: Answer, request: Request, driver: Dict[str, Any]) -> Reply:
    """Answer with the host's driver, less the GPUs whose nodes nvkind has removed and which must stay so."""
    gpus = [gpu for gpu in driver["nvml"].get("gpus", []) if os.path.exists(f"/dev/nvidia{gpu.get('minor')}")]
    devices = {"root": "", "nodes": [], "stale_char_links": []}
    inside: Dict[str, Any] = dict(driver, roots=[], devices=devices, nvml=dict(driver["nvml"], gpus=gpus))
    return answer({**request, "driver": inside})
