"""Runs a test container under CRI-O, as a pod on the sandbox image that the host already has.

CRI-O imports no image, and starts nothing that a kubelet would not see and stop. Where either stands in the
way, the handler's binary is all that is left to try.
"""

import json
import os
import re
import socket as sockets
import time
from functools import partial
from typing import Any, Callable, Dict

from ..engines import protobuf, unix_http
from ..engines.unix_grpc import Refused, request
from ..gpu.driver import probe_answer
from ..system import commands
from ..system.tree import Tree
from . import cri_pod, directories
from .container_bundle import SECONDS, Bundle

STATE, EXIT_CODE = 3, 7  # Fields of a container's status.
EXITED, KILLED = 2, 137
BY_HAND = "the runtime's binary was run without CRI-O, because "


def run(bundle: Bundle, engine: Dict[str, Any], name: str, result: Dict[str, Any]) -> str:
    """Run the test container with the handler `name`, and return what it printed."""
    socket, handler = bundle.request["socket"].partition(":")[2], engine["handlers"][name]
    image = re.search(r'(?m)^\s*pause_image = "(.+)"$', unix_http.get(socket, "/config")[1].decode())
    result["note"] = BY_HAND + "the sandbox image is not on this host yet"
    if image and cri_pod.has_image(socket, image.group(1)):
        del result["note"]
        start = partial(_start, socket, bundle)
        output = cri_pod.with_container(socket, bundle, image.group(1), handler["systemd_cgroup"], start)
        if output is not None:
            return output
        result["note"] = BY_HAND + "the kubelet stopped each test pod before it had answered"
    return _run_binary(bundle, handler)


def remove(address: str, engine: Dict[str, Any], is_wanted: Callable[[str], bool]) -> None:
    cri_pod.remove(address.partition(":")[2], is_wanted)


def _wait_until(has_ended: Callable[[], bool]) -> None:
    deadline = time.monotonic() + SECONDS
    while not has_ended():
        if time.monotonic() > deadline:
            raise sockets.timeout
        time.sleep(0.05)


def _start(socket: str, bundle: Bundle, container: bytes) -> str:
    def status(field: int) -> int:
        reply = request(socket, cri_pod.RUNTIME + "ContainerStatus", (1, container))
        return protobuf.integer(protobuf.part(reply, 1), field)

    request(socket, cri_pod.RUNTIME + "StartContainer", (1, container))
    _wait_until(lambda: status(STATE) == EXITED)
    # Each line of the log has a time, a stream, and F where it ends a line of the output.
    pieces = re.findall(r"(?m)^\S+ \S+ ([FP]) (.*)$", Tree().text_or_empty(bundle.output))
    output = "".join(text + "\n" if tag == "F" else text for tag, text in pieces)
    if not probe_answer(output):
        if status(EXIT_CODE) == KILLED:
            raise cri_pod.Stopped
        raise Refused(output or "the container exited with no output")
    return output


def _run_binary(bundle: Bundle, handler: Dict[str, Any]) -> str:
    with open(os.path.join(bundle.directory, "config.json"), "w") as file:
        json.dump(bundle.spec(bundle.rootfs, handler["systemd_cgroup"]), file)
    runtime = [handler["binary"], "--root", bundle.directory + "/state"]
    if handler["systemd_cgroup"]:
        runtime.append("--systemd-cgroup")
    environment, log = handler["environment"], bundle.directory + "/log"
    directories.note_removal(bundle.directory, runtime, environment, "delete")

    def has_ended() -> bool:
        state = commands.run([*runtime, "state", bundle.name], environment=environment).output
        return not re.search(r'"status":\s*"(created|running)"', state)

    create = ["create", "--bundle", bundle.directory, *(["--no-pivot"] if handler["no_pivot"] else [])]
    for verb in (create, ["start"]):  # Not `run`: the nvidia runtime adds the GPUs only on `create`.
        outcome = commands.run([*runtime, *verb, bundle.name], SECONDS, environment=environment, log=log)
        if outcome.status != 0:
            raise Refused(Tree().text_or_empty(log) or outcome.stderr_tail())
    _wait_until(has_ended)
    return Tree().text_or_empty(log)
