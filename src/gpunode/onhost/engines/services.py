"""Restarts an engine, and takes only its own API's word that it is healthy."""

import os
import signal
import time
from typing import Any, Dict, List, NamedTuple, Optional

from ..failure import Failure
from ..redact.masking import scrub
from ..system import units
from ..system.commands import run
from . import apis, cri, log_tail

Order = Dict[str, Any]

POLL_SECONDS = 0.25
STOP_SECONDS = 100  # systemd kills a daemon that has not stopped in 90.
STEADY_SECONDS = 5


class Start(NamedTuple):
    order: Order
    invocation: str
    asked_at: float  # By the wall clock, for the logs.
    healthy_at: float


def systemctl(*arguments: str) -> None:
    outcome = run(["systemctl", *arguments], seconds=90)
    if outcome.status != 0:
        raise Failure("systemctl {}: {}".format(" ".join(arguments), outcome.last_words()))


def _state(unit: str) -> Dict[str, str]:
    return units.show([unit]).get(unit, {})


def invocation(unit: str) -> str:
    return _state(unit).get("InvocationID", "")


def is_active(unit: str) -> bool:
    return _state(unit).get("ActiveState") == "active"


def is_meant_to_run(unit: str) -> bool:
    """Running, or trying to. A service that someone stopped is not."""
    return _state(unit).get("ActiveState", "inactive") != "inactive"


def dependents(unit: str) -> List[str]:
    return units.active_dependents(_state(unit))


def down(names: List[str]) -> List[str]:
    return [name for name in names if _state(name).get("ActiveState") in ("inactive", "failed")]


def revive(names: List[str]) -> None:
    """A service stays down once one that it requires has failed to start, whatever its Restart= says."""
    stopped = down(names)
    if stopped:
        run(["systemctl", "reset-failed", "--", *stopped])
        systemctl("start", "--", *stopped)


def stop(unit: str) -> None:
    """With whatever it has triggered, which would otherwise finish behind our back."""
    for name in [unit, *_state(unit).get("Triggers", "").split()]:
        if _state(name).get("ActiveState") in ("active", "activating"):
            systemctl("stop", "--", name)


def activate(order: Order) -> Start:
    """In the order's way, unless the engine is down: then only a restart can help."""
    how, asked_at = order.get("how", "restart"), time.time()
    if how == "restart" or not is_active(order["unit"]):
        return _restart(order)
    if how == "reload":
        live = apis.ask(order["socket"])
        if live.get("pid", 0) <= 1:
            raise _failure(order, asked_at, live.get("error", "its process cannot be found"))
        # Not to the unit's main process: that may be a wrapper, which would die of it.
        os.kill(live["pid"], signal.SIGHUP)
    return await_health(order, asked_at)


def _restart(order: Order) -> Start:
    unit, previous, asked_at = order["unit"], invocation(order["unit"]), time.time()
    run(["systemctl", "reset-failed", "--", unit])  # A crash loop may have used up the start limit.
    # k3s has no start timeout, so waiting could last for ever.
    systemctl("restart", "--no-block", "--", unit)
    return await_restart(order, previous, asked_at)


def await_restart(order: Order, previous: str, asked_at: float) -> Start:
    deadline = time.monotonic() + STOP_SECONDS
    while invocation(order["unit"]) in (previous, ""):
        if time.monotonic() > deadline:
            raise _failure(order, asked_at, "it did not restart in {} seconds".format(STOP_SECONDS))
        time.sleep(POLL_SECONDS)
    return await_health(order, asked_at)


def await_health(order: Order, asked_at: float) -> Start:
    deadline, first = time.monotonic() + order["seconds"], invocation(order["unit"])
    # Until its watcher acts, the daemon that answers is still the one on the earlier files.
    is_watched = order.get("how") == "watch" and apis.is_containerd(order["socket"])
    has_old_error = is_watched and bool(cri.load_error(order["socket"]))
    while True:
        state = _state(order["unit"])
        if _has_exited(state, first):
            raise _failure(order, asked_at, "it exited")
        is_up = state["ActiveState"] == "active"
        problem = what_is_amiss(order, apis.ask(order["socket"])) if is_up else "still starting"
        if problem is None:
            return Start(order, first, asked_at, time.monotonic())
        # A plugin that failed to load is never tried again, and each second of waiting is one without pods.
        has_plugins = is_up and apis.is_containerd(order["socket"])
        load_error = cri.load_error(order["socket"]) if has_plugins else ""
        has_old_error = has_old_error and bool(load_error)
        if load_error and not has_old_error:
            raise _failure(order, asked_at, "its CRI plugin did not load: " + scrub(load_error))
        if time.monotonic() > deadline:
            raise _failure(order, asked_at, "after {} seconds: {}".format(order["seconds"], problem))
        time.sleep(POLL_SECONDS)


def confirm(start: Start) -> None:
    """A daemon may answer once and then die."""
    time.sleep(max(0, start.healthy_at + STEADY_SECONDS - time.monotonic()))
    is_gone = _has_exited(_state(start.order["unit"]), start.invocation)
    if is_gone or await_health(start.order, start.asked_at).invocation != start.invocation:
        raise _failure(start.order, start.asked_at, "it started, and then exited")


def _has_exited(state: Dict[str, str], invocation: str) -> bool:
    is_down = state["ActiveState"] in ("failed", "inactive") or state["SubState"].startswith("auto-restart")
    return is_down or state["InvocationID"] != invocation


def what_is_amiss(order: Order, live: Dict[str, Any]) -> Optional[str]:
    if order.get("without_cri") and live.get("error") == cri.NO_CRI:
        return None
    if "error" in live:
        return str(live["error"])
    for name, binary in order.get("handlers", {}).items():
        if name not in live["handlers"]:
            return "it has no handler {}".format(name)
        if binary and live["handlers"][name]["binary"] != binary:
            return "handler {} does not use {}".format(name, binary)
    for name in order.get("without", []):
        if name in live["handlers"]:
            return "it still has the handler {}".format(name)
    if order.get("default") and live["default"] != order["default"]:
        return "its default runtime is {}, not {}".format(live["default"], order["default"])
    return None


def condition(order: Order) -> str:
    state, problem = _state(order["unit"]), apis.ask(order["socket"]).get("error")
    answer = "its API does not answer: {}".format(problem) if problem else "its API answers"
    return "{} ({}), and {}".format(state.get("ActiveState"), state.get("SubState"), answer)


def _failure(order: Order, since: float, problem: str) -> Failure:
    unit = order["unit"]
    words = "".join("\n  " + line for line in log_tail.of_service(unit, order["log"], since))
    return Failure(
        "{} did not come up as planned ({}){}".format(unit, problem, words and ". Its last words:" + words)
    )
