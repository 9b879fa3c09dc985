"""Judges a host around a change: what worked before it must work after it."""

from typing import Any, Dict, List, Tuple

from ..engines import services
from ..failure import Failure, GpuLoss
from ..gpu import driver
from ..gpu.cuda_probe import OF_THE_MACHINE
from ..journal.history import Run
from ..system.tree import Tree
from ..verify import container_check
from ..verify.labels import request_of, route_of

Order = Dict[str, Any]
Check = Dict[str, Any]
Way = Dict[str, Any]  # An `order` that worked, the `gpus` that it got, and whether `cuda` started.


def _gpus(nvml: Dict[str, Any]) -> List[str]:
    return [gpu["uuid"] for gpu in nvml.get("gpus", []) if "error" not in gpu]


def _gpus_inside(check: Check) -> List[str]:
    inside = check.get("inside")
    works = inside and not inside["missing_libraries"] and inside["nvidia_smi"]["status"] == 0
    return _gpus(check["inside"]["nvml"]) if works else []


def _cuda_inside(check: Check) -> Dict[str, Any]:
    return dict(check["inside"]["nvml"].get("cuda", {})) if "inside" in check else {}


def _cuda_failure(cuda: Dict[str, Any]) -> str:
    return "fails with error {}".format(cuda["code"]) if cuda.get("code") else str(cuda.get("failure", ""))


def _lost(way: Way, check: Check) -> str:
    """Why a container that had its GPUs no longer does. Empty if it does."""
    if set(way["gpus"]) <= set(_gpus_inside(check)):
        return ""
    return str(check.get("error") or check.get("skipped") or "it no longer gets the GPUs")


class HealthGate:
    def __init__(self, tree: Tree, plan: Dict[str, Any], probe: str) -> None:
        self.tree, self.plan, self.probe = tree, plan, probe
        self._checks_before: List[Check] = []

    def baseline(self) -> Dict[str, Any]:
        """What works now. It goes into the journal, for whichever run ends up judging the change."""
        if self.plan["reverts"]:
            working = [check["unit"] for check in self._try(self.plan["defaults"]) if "inside" in check]
            return {"host_gpus": [], "containers": {}, "new_default_of": working}
        guards = [order for order in self.plan["guards"] if self._is_kept(order)]
        checks = self._try(guards + self.plan["checks"])
        self._checks_before = checks[len(guards) :]
        return {
            "host_gpus": self.plan["host_gpus"],
            "containers": {},
            "new_default_of": self.plan["new_default_of"],
            "ways": [
                {"order": order, "gpus": _gpus_inside(check), "cuda": _cuda_inside(check).get("code") == 0}
                for order, check in zip(guards, checks)
                if _gpus_inside(check)
            ],
        }

    def after_change(self, runs: List[Run], starts: List[services.Start]) -> List[Check]:
        """`runs` are this one and any interrupted one, never judged. Returns the checks to report."""
        if not self.tree.live:
            return []
        watched = {start.order["unit"]: start for start in starts}
        for run in runs:
            for order in run["restarts"]:
                # It may have answered the plan, and have died of the interrupted change since.
                must_work = services.is_meant_to_run if order["was_up"] else services.is_active
                if order["unit"] not in watched and must_work(order["unit"]):
                    watched[order["unit"]] = services.await_health(order, run["started"])
        self._refuse_loss_on_host(runs)
        ways, defaults = self._to_keep(runs)
        checks = self._try([way["order"] for way in ways] + defaults + self.plan["checks"])
        for start in watched.values():
            services.confirm(start)
        guarded = len(ways) + len(defaults)
        self._refuse_loss_in_containers(ways, checks[:guarded])
        return [dict(check, before=before) for check, before in zip(checks[guarded:], self._checks_before)]

    def after_rollback(self, interrupted: Run) -> None:
        """Raises unless the host works with what the interrupted run left."""
        if not self.tree.live:
            return
        for order in interrupted["restarts"]:
            if order["was_up"] and services.is_meant_to_run(order["unit"]):
                services.confirm(services.await_health(order, interrupted["started"]))
        ways, defaults = self._to_keep([interrupted])
        self._refuse_loss_in_containers(ways, self._try([way["order"] for way in ways] + defaults))
        self._refuse_loss_on_host([interrupted])

    def _try(self, orders: List[Order]) -> List[Check]:
        return container_check.check_all(orders, self.probe) if orders else []

    def _is_kept(self, order: Order) -> bool:
        return set(order["needs"]).isdisjoint(self.plan["given_up"])

    def _to_keep(self, runs: List[Run]) -> Tuple[List[Way], List[Order]]:
        """The ways that worked before these runs, and the containers that a default handler must start."""
        ways: List[Way] = []
        for before in (run["baseline"] for run in runs):
            ways += before.get("ways", [])
            # An earlier release recorded one container for each engine: the nvidia handler's, with all GPUs.
            for unit, gpus in before["containers"].items():
                orders = [one for one in self.plan["guards"] if one["unit"] == unit]
                orders.sort(key=lambda one: (one["handler"] != "nvidia", one["devices"] != ["all"]))
                had_cuda = unit in before.get("cuda_under", [])
                ways += [{"order": one, "gpus": gpus, "cuda": had_cuda} for one in orders[:1] if gpus]
        # An engine that is out of this run's sight, or on standby, is left alone.
        in_sight = {order["unit"] for order in self.plan["guards"]}
        units = {unit for run in runs for unit in run["baseline"]["new_default_of"]}
        return (
            [way for way in ways if way["order"]["unit"] in in_sight and self._is_kept(way["order"])],
            [order for order in self.plan["defaults"] if order["unit"] in units],
        )

    def _refuse_loss_in_containers(self, ways: List[Way], checks: List[Check]) -> None:
        """`checks` are those of `ways`, and then those of the default handlers."""
        for check in checks[len(ways) :]:
            if "error" in check:
                raise Failure(
                    "after this change, the default runtime cannot start a container: " + check["error"]
                )
        for way, check in zip(ways, checks):
            if _lost(way, check):
                raise GpuLoss(
                    "a GPU container worked before this change and fails after it: {} (under {}, {})".format(
                        _lost(way, check), route_of(check), request_of(check)
                    )
                )
        self._refuse_loss_of_cuda([check for way, check in zip(ways, checks) if way["cuda"]])

    def _refuse_loss_of_cuda(self, checks: List[Check]) -> None:
        """Not where the machine is at fault, or the host fails too: a rollback would fix nothing."""
        for cuda in map(_cuda_inside, checks):
            if not _cuda_failure(cuda) or cuda.get("code") in OF_THE_MACHINE:
                continue
            on_host = driver.describe(self.tree, self.plan["driver_roots"], self.probe, deep=True)["nvml"]
            if not _cuda_failure(on_host.get("cuda", {})):
                raise GpuLoss(
                    "CUDA worked in a GPU container before this change, and after it cuInit "
                    + _cuda_failure(cuda)
                )

    def _refuse_loss_on_host(self, runs: List[Run]) -> None:
        expected = {uuid for run in runs for uuid in run["baseline"]["host_gpus"]}
        if not expected:
            return
        nvml = driver.describe(self.tree, self.plan["driver_roots"], self.probe)["nvml"]
        lost = sorted(expected - set(_gpus(nvml)))
        if lost:
            detail = nvml.get("skipped") or nvml.get("error", {}).get("text") or "it lost " + ", ".join(lost)
            raise GpuLoss("NVML on the host worked before this change and fails after it: " + detail)
