"""Puts a request to each kind node on the host. Each is a small host, with a journal of its own."""

import os
from functools import partial
from typing import Any, Callable, Dict, List

from . import kind_nodes, namespaces
from .failure import REFUSED, UNFINISHED, Failure

Reply = Dict[str, Any]
Answer = Callable[[Dict[str, Any]], Reply]


def visit(host: Dict[str, Any], request: Dict[str, Any], answer: Answer) -> List[Dict[str, Any]]:
    """`host` is its snapshot. Raises `Failure` at the first change that fails, and tries no other."""
    orders = request["guests"]
    changed = ["the host"] * bool(request.get("plan"))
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
            changed.append("kind node " + node["name"])
        elif "plan" in order:
            text = "In kind node {}: {}".format(node["name"], reply["failure"])
            raise _failure(text, reply["outcome"], changed)
        node.update(snapshot=reply.get("snapshot"), error=reply.get("failure"))
    return nodes


def _failure(text: str, outcome: str, changed: List[str]) -> Failure:
    if not changed:
        return Failure(text, outcome)
    stays = "\nThe change to {} works, and stays. Mend the cause and run again, or run `gpunode revert`."
    return Failure(text + stays.format(" and ".join(changed)), UNFINISHED)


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
