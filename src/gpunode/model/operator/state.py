"""The GPU Operator as one host shows it: which parts it owns, and how each of them is doing."""

import fnmatch
import posixpath
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gpunode.model import kubernetes
from gpunode.model.engine import Engine
from gpunode.model.operator.installer import MANAGEMENT_SPEC, Installer
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.operator import OperatorPod, OperatorTraces
from gpunode.model.toolkit import install as toolkit
from gpunode.model.toolkit.install import Toolkit
from gpunode.onhost.collect.operator_traces import RUN, part_of

DRIVER, TOOLKIT, CDI, NRI = "driver", "toolkit", "CDI spec", "NRI plugin"
DRIVER_READY, TOOLKIT_READY = (f"{RUN}/validations/{part}-ready" for part in (DRIVER, TOOLKIT))

# Seconds. The driver's own startup probe gives up after 21 minutes, and its image must be pulled first.
STARTUP_TIMEOUT = {DRIVER: 25 * 60, TOOLKIT: 10 * 60}
INSTALL_SECONDS = 60  # The installer tries for half of that to restart the engine.
PLUGIN_SECONDS = 3 * 60
CRASH_LOOP = 3  # Restarts.
LONG_RUN = 60 * 60  # A container that last ran for this long is in no crash loop, whatever its count.

# A part is waiting when what holds it up is another part, or not the Operator's at all.
State = Literal["ready", "starting", "waiting", "broken", "left over"]


@dataclass(frozen=True)
class Part:
    name: str
    state: State
    evidence: str = ""
    pod: OperatorPod | None = None


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 0):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"


class Operator:
    """The Operator's parts on a host. A tree, or a snapshot from before they were collected, has none."""

    def __init__(self, snapshot: Snapshot, engines: list[Engine]) -> None:
        self.snapshot, self.engines = snapshot, engines
        self.traces = snapshot.operator or OperatorTraces(now=0, booted=0)

    @cached_property
    def parts(self) -> dict[str, Part]:
        if self.snapshot.operator is None:
            return {}
        driver = self._driver()
        own_toolkit = self._toolkit(driver) if self.installer else self._toolkit_without_a_pod()
        found = [driver, own_toolkit, *(self._served_by(own_toolkit) if own_toolkit else [])]
        return {part.name: part for part in found if part}

    def in_state(self, state: State) -> list[Part]:
        return [part for part in self.parts.values() if part.state == state]

    @cached_property
    def installer(self) -> Installer | None:
        """The toolkit's installer, or None unless the toolkit's pod is on this host."""
        holder, pod = self.traces.holders.get(TOOLKIT), self._pod(TOOLKIT)
        return Installer(holder, pod) if holder or pod else None

    @property
    def is_installing(self) -> bool:
        """Whether the installer may be writing files and restarting the engine at this moment."""
        holder = self.traces.holders.get(TOOLKIT)
        return (
            holder is not None
            and self._age(holder.started) < INSTALL_SECONDS
            and self.traces.marks.get(TOOLKIT_READY, 0) < holder.started
        )

    @property
    def serves_devices(self) -> bool:
        """Whether pods get their device nodes from under the driver root, so that /dev needs none."""
        root = self.snapshot.driver.devices.root if self.snapshot.driver else ""
        if not root or DRIVER not in self.parts:
            return False
        if self.traces.plugin_roots:
            return {posixpath.normpath(path) for path in self.traces.plugin_roots} == {root}
        return NRI in self.parts

    def handlers_on_its_binaries(self, engine: Engine) -> dict[str, Toolkit]:
        """Return the handlers that run the Operator's toolkit, now or after a restart."""
        running, _ = engine.running_handlers
        candidates = (
            (name, Toolkit(self.snapshot, binary, {}))
            for name, binary in [*running.items(), *engine.handlers.items()]
            if "/toolkit/" in binary and engine.locate(binary)
        )
        return {name: found for name, found in candidates if found.is_operators}

    def is_left_over(self, found: Toolkit) -> bool:
        return found.is_operators and bool(self.in_state("left over"))

    @property
    def has_management_spec(self) -> bool:
        specs = (path for pattern in toolkit.CDI_SPECS for path in self.snapshot.glob(pattern))
        return any(fnmatch.fnmatch(path, MANAGEMENT_SPEC) for path in specs)

    def _age(self, time: float) -> float:
        return self.traces.now - time

    @cached_property
    def _pods(self) -> list[OperatorPod]:
        """The Operator's pods. A kubelet may keep its logs elsewhere, so running containers count too."""
        logged = {str(pod) for pod in self.traces.pods}
        running = []
        for workload in self.snapshot.workloads:
            namespace, name, *_ = *workload.name.split("/"), ""
            if part_of(name) and f"{namespace}/{name}" not in logged:
                started = workload.started or self.traces.now
                pod = OperatorPod(namespace=namespace, name=name, created=started, last_start=started)
                running.append(pod)
        return [*self.traces.pods, *running]

    def _pod(self, part: str) -> OperatorPod | None:
        """Return the part's newest pod, since the logs of a replaced pod stay for a while."""
        pods = [pod for pod in self._pods if part_of(pod.name) == part]
        return max(pods, key=lambda pod: pod.created, default=None)

    def _runs(self, container: str) -> bool:
        return any(workload.name.endswith("/" + container) for workload in self.snapshot.workloads)

    @property
    def _pods_can_run(self) -> bool:
        is_down = any(engine.is_down for engine in self.engines)
        return not is_down and not kubernetes.has_kubelet_down(self.snapshot)

    @property
    def _driver_shortfall(self) -> str:
        driver = self.snapshot.driver
        if driver is None or not driver.loaded:
            return "the nvidia module is not loaded"
        return "" if driver.library else "the driver's files are not mounted"

    def _driver(self) -> Part | None:
        holder, pod = self.traces.holders.get(DRIVER), self._pod(DRIVER)
        if not holder and not pod:
            return None
        if holder or self._runs("nvidia-driver-ctr"):
            if not self._driver_shortfall:
                return Part(DRIVER, "ready", pod=pod)
            return self._unready(DRIVER, f"its container runs, but {self._driver_shortfall}")
        if not self._pods_can_run:
            return Part(DRIVER, "waiting", pod=pod)
        return self._unready(DRIVER, "its container is not running")

    def _toolkit(self, driver: Part | None) -> Part:
        pod, directory = self._pod(TOOLKIT), self.traces.toolkit_directory or toolkit.OPERATOR_DIRECTORY
        binary = f"{directory}/{toolkit.BINARIES['nvidia']}"
        if self.is_installing:
            return self._unready(TOOLKIT, "its installer is still running")
        if holder := self.traces.holders.get(TOOLKIT):
            if not self.snapshot.program(binary).executable:
                return Part(TOOLKIT, "broken", f"its installer has finished, but {binary} is not there", pod)
            # Until the plugin runs, nothing shows whether /dev needs the driver container's nodes.
            if driver and not self.traces.plugin_roots and self._age(holder.started) < PLUGIN_SECONDS:
                return Part(
                    TOOLKIT,
                    "starting",
                    "the device plugin, which starts after the toolkit, is not running yet",
                    pod,
                )
            return Part(TOOLKIT, "ready", pod=pod)
        if self._driver_shortfall or (driver and driver.state != "ready") or not self._pods_can_run:
            return Part(TOOLKIT, "waiting", pod=pod)
        if DRIVER_READY not in self.traces.marks:
            return self._unready(TOOLKIT, f"it waits for {DRIVER_READY}, which its init container writes")
        part = self._unready(TOOLKIT, "its installer is not running")
        has_other_pid_file = self._runs("nvidia-container-toolkit-ctr") and not (pod and pod.restarts)
        if part.state == "broken" and has_other_pid_file and self.snapshot.program(binary).executable:
            return Part(TOOLKIT, "ready", pod=pod)
        return part

    def _unready(self, name: str, shortfall: str) -> Part:
        """Return the part as starting, or as broken once it takes too long or keeps restarting."""
        pod, holder, booted = self._pod(name), self.traces.holders.get(name), self.traces.booted
        # The toolkit cannot begin before the driver has.
        driver = self.traces.holders.get(DRIVER) if name == TOOLKIT else None
        validated = self.traces.marks.get(DRIVER_READY, 0) if name == TOOLKIT else 0
        could_begin = max(booted, pod.created if pod else 0, validated, driver.started if driver else 0)
        # A reboot or a new driver adds a restart, so the count means little until their time is up.
        counts = pod and (pod.created > booted or self._age(could_begin) > STARTUP_TIMEOUT[name])
        ran_long = pod and pod.previous_start and pod.last_start - pod.previous_start > LONG_RUN
        if pod and counts and not ran_long and pod.restarts >= CRASH_LOOP:
            return Part(name, "broken", f"{shortfall}, and it has been restarted {pod.restarts} times", pod)
        waited = self._age(max(could_begin, pod.last_start if pod else 0, holder.started if holder else 0))
        state: State = "starting" if waited < STARTUP_TIMEOUT[name] else "broken"
        return Part(name, state, f"after {_duration(waited)}, {shortfall}", pod)

    def _toolkit_without_a_pod(self) -> Part | None:
        """Return the state of a toolkit with no pod."""
        # In doubt it is not left over: an upgrade of the driver takes the toolkit's pod away for a while.
        found = toolkit.search(self.snapshot, [])
        is_only_one = found and Toolkit(self.snapshot, found, {}).is_operators
        if not is_only_one and not any(map(self.handlers_on_its_binaries, self.engines)):
            return None
        if self._pods or self.traces.holders or not self._pods_can_run:
            return None
        last = max([self.traces.booted, *self.traces.marks.values()])
        if self._age(last) > STARTUP_TIMEOUT[TOOLKIT]:
            return Part(TOOLKIT, "left over")
        event = "the boot" if last == self.traces.booted else f"the last change in {RUN}"
        return Part(
            TOOLKIT,
            "starting",
            f"none of the Operator's pods is running {_duration(self._age(last))} after {event}",
        )

    def _served_by(self, own_toolkit: Part) -> list[Part]:
        """Return the other parts in the toolkit's pod: the spec for the Operator's own pods, and NRI."""
        installer, pod, lacking = self.installer, own_toolkit.pod, {}
        if installer and installer.writes_cdi_spec:
            lacking[CDI] = "" if self.has_management_spec else "there is no management.nvidia.com/gpu spec"
        if installer and installer.uses_nri:
            socket = installer.absent_nri_socket
            lacking[NRI] = socket and f"the engine has no NRI socket at {socket}"
        if own_toolkit.state != "ready":
            return [Part(name, "waiting", pod=pod) for name in lacking]
        return [Part(name, "broken" if why else "ready", why, pod) for name, why in lacking.items()]
