"""Asks a running engine which handlers it has, through whichever API it offers."""

import os
from typing import Any, Callable, Dict

from ..system.tree import is_same_file
from . import cri, crio_api, docker_api

# An address is `api:/path`, or a bare path for containerd's CRI.
ASKERS: Dict[str, Callable[[str], Dict[str, Any]]] = {"crio": crio_api.ask, "docker": docker_api.ask}


def is_containerd(address: str) -> bool:
    return address.partition(":")[0] not in ASKERS


def ask(address: str) -> Dict[str, Any]:
    """Return `error`; or the daemon's `pid`, its `default` and `handlers`, and any `facts` of its own."""
    api, _, path = address.partition(":")
    return cri.ask(address) if is_containerd(address) else ASKERS[api](path)


def version_line(program: str, answers: Dict[str, Dict[str, Any]]) -> str:
    """Return `program`'s version from a containerd that runs it, or "". Starting the program is slow."""
    # The line also tells the controller that the file can be run, to validate an edit.
    if os.path.basename(program) != "containerd" or not os.access(program, os.X_OK):
        return ""
    for address, answer in answers.items():
        runs_it = "pid" in answer and is_same_file(program, f"/proc/{answer['pid']}/exe")
        version = cri.own_version(address) if runs_it else ""
        if version:
            return "containerd " + version
    return ""


def collect(address: str) -> Dict[str, Any]:
    """Like `ask`, with the names of Docker's containers. Listing those is too slow for a health poll."""
    api, _, path = address.partition(":")
    return docker_api.ask(path, with_names=True) if api == "docker" else ask(address)
