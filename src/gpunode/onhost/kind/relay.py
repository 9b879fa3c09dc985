"""Puts a request to each kind node on the host. Each is a small host, with a journal of its own."""

import os
from functools import partial
from typing import Any, Callable, Dict, List, Optional, Tuple

from ..containers import kind_nodes
from ..failure import BUSY, REFUSED, ROLLED_BACK, UNFINISHED, Failure
from . import namespaces

Reply = Dict[str, Any]
Answer = Callable[[Dict[str, Any]], Reply]
Change = Tuple[str, Optional[int], Dict[str, Any]]  # Its name, a kind node's PID, and its plan.


def visit(host: Dict[str, Any], request: Dict[str, Any], answer: Answer) -> List[Dict[str, Any]]:
    """`host` is its snapshot. Raises `Failure` at the first change that fails, and tries no other."""
    orders = request["guests"]
    changed: List[Change] = [("the host", None, request["plan"])] if request.get("plan") else []
    nodes = kind_nodes.find(host["sockets"])
    if any("plan" in order and key not in [node["id"] for node in nodes] for key, order in orders.items()):
        raise _failure("A kind node has stopped since the plan was made.", REFUSED, changed)
    for node in nodes:
        order = orders.get(node["id"], {})
        has_gpus = node["has_driver"] and host["driver"]["nvml"].get("gpus")
        if not (order or has_gpus or request.get("revert")):
            continue  # What is wrong is outside it.
        asked = dict(order, reads=request["reads"], revert=request.get("revert"))
        try:
            work = partial(_answer_inside, answer, asked, host["driver"])
            reply = namespaces.call_inside(node["pid"], work, with_python=bool(order))
        except Failure as error:
            reply = {"failure": str(error), "outcome": error.outcome}
        if reply.get("applied"):
            changed.append(("kind node " + node["name"], node["pid"], order["plan"]))
        elif "plan" in order:
            text = "In kind node {}: {}".format(node["name"], reply["failure"])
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
                reply = {"problem": "Fix the cause and revert again."}
            else:
                reply = undo() if pid is None else namespaces.call_inside(pid, undo, with_python=False)
        except Failure as error:
            reply = {"failure": str(error)}
        problem = reply.get("problem", reply.get("failure"))
        is_clean = is_clean and not problem
        state = "stays. {}".format(problem) if problem else "was rolled back too."
        lines.append("The change to {} {}".format(name, state))
    return Failure("\n".join(lines), ROLLED_BACK if is_clean else UNFINISHED)


def _answer_inside(answer: Answer, request: Dict[str, Any], driver: Dict[str, Any]) -> Reply:
    """Its driver is the host's, less the GPUs whose nodes nvkind has removed. Those must stay removed."""
    gpus = [
        gpu
        for gpu in driver["nvml"].get("gpus", [])
        if os.path.exists("/dev/nvidia{}".format(gpu.get("minor")))
    ]
    devices = {"root": "", "nodes": [], "stale_char_links": []}
    return answer(
        dict(request, driver=dict(driver, roots=[], devices=devices, nvml=dict(driver["nvml"], gpus=gpus)))
    )
