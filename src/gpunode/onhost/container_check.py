"""Runs the probe in a container, through the binary that the running engine uses for GPU pods."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from typing import Any, Callable, Dict, List

from . import apis, container_bundle, podman_check
from .commands import SYSTEM_PATH, run
from .driver import probe_answer
from .failure import Failure
from .masking import scrub
from .processes import environment_of
from .tree import Tree

SECONDS = 60
PARENT, PREFIX = "/run", "gpunode-check-"
# What the runtime inherits from the engine and acts on. k3s's runc is on no other PATH.
INHERITED = ("PATH", "XDG_CONFIG_HOME", "NVIDIA_CTK_CONFIG_FILE_PATH")


def check(order: Dict[str, Any], probe: str) -> Dict[str, Any]:
    """One of `skipped`, `error` and `inside`, beside what was tried."""
    result = {"unit": order["unit"], "handler": order["handler"] or "default"}
    api, _, program = order["socket"].partition(":")
    if api == podman_check.API:
        outcome = _in_bundle(probe, order, "/", lambda folder: _run_podman(folder, program, order))
        return dict(result, handler="cdi", binary=program, **outcome)
    engine = apis.ask(order["socket"])
    if "error" in engine:
        return dict(result, skipped="{} does not answer: {}".format(order["unit"], engine["error"]))
    result["handler"] = order["handler"] or engine["default"]
    handler = engine["handlers"].get(result["handler"])
    own_folder = ""
    if handler is None and order.get("binary_without_handler"):
        result["handler"], default = "(none needed)", engine["handlers"][engine["default"]]
        own_folder = os.path.dirname(default["binary"])
        handler = dict(default, binary=order["binary_without_handler"])
    if handler is None:
        return dict(result, error='no runtime for "{}" is configured'.format(result["handler"]))
    inherited = handler["environment"] if "environment" in handler else environment_of(engine["pid"])
    environment = {key: inherited[key] for key in INHERITED if key in inherited}
    if own_folder:  # CRI-O's crun is on no PATH, and the toolkit has to hand the container on.
        environment["PATH"] = "{}:{}".format(environment.get("PATH", SYSTEM_PATH), own_folder)
    binary = handler["binary"] or "runc"
    result["binary"] = shutil.which(binary, path=environment.get("PATH", SYSTEM_PATH)) or binary
    parent = "system.slice:gpunode:" if handler["systemd_cgroup"] else "/"
    outcome = _in_bundle(
        probe, order, parent, lambda folder: _run(folder, result["binary"], handler, environment)
    )
    return dict(result, **outcome)


def _in_bundle(
    probe: str, order: Dict[str, Any], cgroup_parent: str, start: Callable[[str], Dict[str, Any]]
) -> Dict[str, Any]:
    clear_abandoned()
    try:
        folder = tempfile.mkdtemp(prefix="{}{}-".format(PREFIX, os.getpid()), dir=PARENT)
        try:
            container_bundle.write(
                folder, probe, order["request_by"], cgroup_parent + os.path.basename(folder)
            )
            return start(folder)
        finally:
            _clear(folder)
    except (Failure, OSError, ImportError) as error:
        return {"skipped": "the test container could not be prepared: {}".format(error)}


def _run_podman(folder: str, program: str, order: Dict[str, Any]) -> Dict[str, Any]:
    with open(os.path.join(folder, "runtime.json"), "w") as file:
        json.dump([podman_check.command(program, folder), {}, "rm"], file)
    return podman_check.run_bundle(program, folder, order["request_by"] != "nothing", SECONDS)


def clear_abandoned() -> None:
    """A killed run's container would wait for its start until the next boot."""
    for folder in Tree().glob(os.path.join(PARENT, PREFIX + "*")):
        owner = re.match(PREFIX + r"(\d+)-", os.path.basename(folder))
        if owner and not os.path.exists("/proc/" + owner.group(1)):
            _clear(folder)


def _clear(folder: str) -> None:
    # Where there is no such record, no container was made.
    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, "runtime.json")) as file:
        runtime, environment, *verb = json.load(file)
        if os.fstat(file.fileno()).st_uid == os.geteuid():
            remove = [*runtime, *(verb or ["delete"]), "--force", os.path.basename(folder)]
            run(remove, environment=environment)
    # Never delete through a mount: the bundle binds the host's own libraries.
    if folder not in Tree().text_or_empty("/proc/self/mountinfo"):
        shutil.rmtree(folder, ignore_errors=True)


def _run(folder: str, binary: str, handler: Dict[str, Any], environment: Dict[str, str]) -> Dict[str, Any]:
    name, log = os.path.basename(folder), os.path.join(folder, "output")
    runtime = [binary, "--root", os.path.join(folder, "state")]
    if handler["systemd_cgroup"]:
        runtime.append("--systemd-cgroup")
    with open(os.path.join(folder, "runtime.json"), "w") as file:
        json.dump([runtime, environment], file)
    # Not `run`: the nvidia runtime adds the GPUs only on `create`.
    create = ["create", "--bundle", folder, *(["--no-pivot"] if handler["no_pivot"] else []), name]
    outcome = run(runtime + create, SECONDS, environment=environment, log=log)
    if outcome.status == 0:
        outcome = run([*runtime, "start", name], SECONDS, environment=environment, log=log)
    if outcome.status == 0 and not _wait([*runtime, "state", name], environment):
        return {"error": "the container gave no answer in {} seconds".format(SECONDS)}
    output = Tree().text_or_empty(log)
    answer = probe_answer(output)
    if answer:
        return {"inside": answer}
    return {"error": scrub("\n".join(output.strip().splitlines()[-5:])) or outcome.last_words()}


def _wait(state_command: List[str], environment: Dict[str, str]) -> bool:
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.2)
        state = run(state_command, environment=environment).output
        try:
            if json.loads(state[state.index("{") :])["status"] == "stopped":
                return True
        except (ValueError, KeyError):
            return True
    return False
