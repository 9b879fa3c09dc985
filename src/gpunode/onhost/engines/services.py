"""Restarts or reloads an engine, and counts it as healthy only when its own API answers as planned."""

import os
import signal
import time
from typing import Any, Dict, List, NamedTuple, Optional

from ..failure import Failure
from ..redact.masking import scrub
from ..system import units
from ..system.commands import run
from . import apis, cri, log_tail

EngineRequest = Dict[str, Any]

POLL_SECONDS = 0.25
STOP_SECONDS = 100  # systemd kills a daemon that has not stopped in 90.
STEADY_SECONDS = 5


class Start(NamedTuple):
    request: EngineRequest
    invocation: str
    asked_at: float  # By the wall clock, for the logs.
    healthy_at: float


def systemctl(*arguments: str) -> None:
    outcome = run(["systemctl", *arguments], seconds=90)
    if outcome.status != 0:
        raise Failure(f"systemctl {' '.join(arguments)}: {outcome.stderr_tail()}")


def invocation(unit: str) -> str:
    return units.state_of(unit).get("InvocationID", "")


def is_active(unit: str) -> bool:
    return units.state_of(unit).get("ActiveState") == "active"


def is_meant_to_run(unit: str) -> bool:
    """Return whether the unit runs or is trying to. A service that someone stopped is not meant to run."""
    return units.state_of(unit).get("ActiveState", "inactive") != "inactive"


def dependents(unit: str) -> List[str]:
    return units.active_dependents(units.state_of(unit))


def down(names: List[str]) -> List[str]:
    return [name for name in names if units.state_of(name).get("ActiveState") in ("inactive", "failed")]


def revive(names: List[str]) -> None:
    """Start the units that are down. One whose requirement failed stays down, despite its Restart=."""
    stopped = down(names)
    if stopped:
        run(["systemctl", "reset-failed", "--", *stopped])
        systemctl("start", "--", *stopped)


def stop(unit: str) -> None:
    """Stop the unit and whatever it has triggered, which would otherwise finish unnoticed."""
    for name in [unit, *units.state_of(unit).get("Triggers", "").split()]:
        if units.state_of(name).get("ActiveState") in ("active", "activating"):
            systemctl("stop", "--", name)


def activate(request: EngineRequest) -> Start:
    """Restart or reload the engine as requested, and wait for it. One that is down is always restarted."""
    how, asked_at = request.get("how", "restart"), time.time()
    if how == "restart" or not is_active(request["unit"]):
        return _restart(request)
    if how == "reload":
        live = apis.ask(request["socket"])
        if live.get("pid", 0) <= 1:
            raise _failure(request, asked_at, live.get("error", "its process cannot be found"))
        # Not to the unit's main process: that may be a wrapper, which would die of it.
        os.kill(live["pid"], signal.SIGHUP)
    return await_health(request, asked_at)


def _restart(request: EngineRequest) -> Start:
    unit, previous, asked_at = request["unit"], invocation(request["unit"]), time.time()
    run(["systemctl", "reset-failed", "--", unit])  # A crash loop may have used up the start limit.
    # k3s has no start timeout, so waiting could last for ever.
    systemctl("restart", "--no-block", "--", unit)
    return await_restart(request, previous, asked_at)


def await_restart(request: EngineRequest, previous: str, asked_at: float) -> Start:
    deadline = time.monotonic() + STOP_SECONDS
    while invocation(request["unit"]) in (previous, ""):
        if time.monotonic() > deadline:
            raise _failure(request, asked_at, f"it did not restart in {STOP_SECONDS} seconds")
        time.sleep(POLL_SECONDS)
    return await_health(request, asked_at)


def await_health(request: EngineRequest, asked_at: float) -> Start:
    """Wait until the engine answers as the request expects. Raise `Failure` if it exits or times out."""
    deadline, first = time.monotonic() + request["seconds"], invocation(request["unit"])
    # Until its watcher acts, the daemon that answers is still the one on the earlier files.
    is_watched = request.get("how") == "watch" and apis.is_containerd(request["socket"])
    has_old_error = is_watched and bool(cri.load_error(request["socket"]))
    while True:
        state = units.state_of(request["unit"])
        if _has_exited(state, first):
            raise _failure(request, asked_at, "it exited")
        is_up = state["ActiveState"] == "active"
        problem = health_problem(request, apis.ask(request["socket"])) if is_up else "it is still starting"
        if problem is None:
            return Start(request, first, asked_at, time.monotonic())
        # A plugin that failed to load is never tried again, and each second of waiting is one without pods.
        has_plugins = is_up and apis.is_containerd(request["socket"])
        load_error = cri.load_error(request["socket"]) if has_plugins else ""
        has_old_error = has_old_error and bool(load_error)
        if load_error and not has_old_error:
            raise _failure(request, asked_at, "its CRI plugin did not load: " + scrub(load_error))
        if time.monotonic() > deadline:
            raise _failure(request, asked_at, f"after {request['seconds']} seconds: {problem}")
        time.sleep(POLL_SECONDS)


def confirm(start: Start) -> None:
    """Raise `Failure` unless the daemon stays up for a few seconds. It may answer once and then die."""
    time.sleep(max(0, start.healthy_at + STEADY_SECONDS - time.monotonic()))
    is_gone = _has_exited(units.state_of(start.request["unit"]), start.invocation)
    if is_gone or await_health(start.request, start.asked_at).invocation != start.invocation:
        raise _failure(start.request, start.asked_at, "it started, and then exited")


def _has_exited(state: Dict[str, str], invocation: str) -> bool:
    is_down = state["ActiveState"] in ("failed", "inactive") or state["SubState"].startswith("auto-restart")
    return is_down or state["InvocationID"] != invocation


def health_problem(request: EngineRequest, live: Dict[str, Any]) -> Optional[str]:
    """Return how the engine's answer differs from what the request expects, or None."""
    if request.get("without_cri") and live.get("error") == cri.NO_CRI:
        return None
    if "error" in live:
        return str(live["error"])
    for name, binary in request.get("handlers", {}).items():
        if name not in live["handlers"]:
            return f'it has no "{name}" runtime'
        if binary and live["handlers"][name]["binary"] != binary:
            return f'its "{name}" runtime does not use {binary}'
    for name in request.get("without", []):
        if name in live["handlers"]:
            return f'it still has the "{name}" runtime'
    if request.get("default") and live["default"] != request["default"]:
        return f"its default runtime is {live['default']}, not {request['default']}"
    return None


def condition(request: EngineRequest) -> str:
    state, problem = units.state_of(request["unit"]), apis.ask(request["socket"]).get("error")
    answer = f"its API does not answer: {problem}" if problem else "its API answers"
    return f"{state.get('ActiveState')} ({state.get('SubState')}), and {answer}"


def _failure(request: EngineRequest, since: float, problem: str) -> Failure:
    unit = request["unit"]
    log = "".join("\n  " + line for line in log_tail.of_service(unit, request["log"], since))
    ending = ". Its log ends with:" + log if log else ""
    return Failure(f"{unit} did not come up as planned ({problem}){ending}")
