"""The loop of a watch: check, publish, perhaps repair, and sleep."""

import contextlib
import gc
import random
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, get_args

import gevent
from gevent.event import Event

from gpunode.errors import GpunodeError, SettingsError
from gpunode.fleet.interrupts import SIGNALS
from gpunode.fleet.session import Session
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.model import HostReport, RunReport
from gpunode.report.render import prometheus
from gpunode.watch import wanted_versions
from gpunode.watch.publisher import Publisher
from gpunode.watch.repair import Printer, Repairer, State
from gpunode.watch.verdict import Verdict, verdict_on

if TYPE_CHECKING:
    from gpunode.watch.host import OwnHost

LATEST_START_SECONDS = 30
CONFIRM_SECONDS = 10
# Each is longer than all the deadlines within such work, so only a loop that is stuck takes longer.
CHECK_SECONDS, REPAIR_SECONDS = 20 * 60, 3 * 3600
CHECKS_PER_SESSION = 100  # A session learns which further files to ask for, and never forgets one.


class Look(NamedTuple):
    report: HostReport
    verdict: Verdict
    plan: Plan | None = None  # Only of a host that may be repaired.
    is_verified: bool = False


@dataclass
class Watch:
    host: "OwnHost"
    printer: Printer
    interval: float
    stopping: Event
    publisher: Publisher | None = None
    repairer: Repairer | None = None
    taint: str | None = None
    save_metrics: Callable[[str], None] | None = None
    metrics: str = ""
    _checks: int = 0
    _session: Session | None = None
    _verdict: Verdict | None = None
    _is_published: bool = False
    _stuck_at: float = float("inf")
    _troubles: dict[str, str] = field(default_factory=dict)  # The last one of each step, which was logged.

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() > self._stuck_at

    def run(self, checks: int | None = None) -> None:
        """Loop until a signal comes, or that many checks are done. A signal lets a repair finish."""
        loop = gevent.spawn(self._loop, checks)

        def stop(number: int) -> None:
            is_insistent = number == signal.SIGINT and self.stopping.is_set()
            self.stopping.set()
            if self.repairer and self.repairer.state == "repairing" and not is_insistent:
                self.printer.progress("The watch ends once its repair has finished.")
            else:
                loop.kill(block=False)

        # The event loop's own watchers need no timer, which those of `fleet.interrupts` do.
        heeded = (number for number in SIGNALS if signal.getsignal(number) is not signal.SIG_IGN)
        handlers = [gevent.signal_handler(number, stop, number) for number in heeded]
        try:
            loop.get()
        finally:
            for handler in handlers:
                handler.cancel()
        if self.repairer:
            with self._trying("update the Lease"):
                self.repairer.settle()

    def _loop(self, checks: int | None) -> None:
        # The pods of a DaemonSet start together, and should not reach the API server together.
        pause = random.uniform(0, min(self.interval, LATEST_START_SECONDS)) if self.publisher else 0.0
        while self._checks != checks and not self.stopping.wait(pause):
            has_repaired = self.turn()
            # Plans are full of cycles, and the command line has set the collector to run seldom.
            gc.collect()
            if self._checks == 1:
                gc.freeze()  # What the imports made need not be searched again.
            pause = 0 if has_repaired else self.interval * random.uniform(0.9, 1.1)
            self._stuck_at = time.monotonic() + pause + CHECK_SECONDS

    def turn(self) -> bool:
        """Check the host once, and act on the result. Return whether a repair was made."""
        self._stuck_at = time.monotonic() + CHECK_SECONDS
        look = self._confirmed_look()
        self._checks += 1
        if look.verdict != self._verdict:
            with self._trying("print the report"):
                self.printer.add(look.report, "check" if look.is_verified else "diagnosis")
                self.printer.flush()
        self._verdict = look.verdict
        if self.publisher:
            self.publisher.note(look.verdict)
        self._publish(look)
        if look.is_verified and self.publisher and self.taint:
            with self._trying("lift the taint"):
                if self.publisher.lift_taint(self.taint):
                    self._tell("GPUTaintLifted", f"`verify` has passed, so the taint {self.taint} is lifted.")
        has_repaired = self._repair(look)
        if self.repairer or look.is_verified:
            self._publish(look, only_metrics=not (self._is_published or has_repaired))
        return has_repaired

    def _confirmed_look(self) -> Look:
        """Look twice at a fault that is new, since an engine that is just restarting is none."""
        look, earlier = self._look(), self._verdict
        if look.verdict.is_faulty == "False":
            return look
        if earlier and look.verdict.is_faulty == earlier.is_faulty and look.verdict.errors <= earlier.errors:
            return look
        self.stopping.wait(min(self.interval, CONFIRM_SECONDS))
        return self._look()

    def _look(self) -> Look:
        name = self.host.name
        try:
            return self._examine()
        except SettingsError as error:  # It may quote a value, which is not for all who can read a Node.
            unknown = Verdict(
                "Unknown", "BadSettings", "The watch's settings are not valid. Its log says why."
            )
            return Look(build.failed(name, str(error)), unknown)
        except Exception as error:
            report = build.failed(name, _described(error))
            return Look(report, verdict_on(report))

    def _examine(self) -> Look:
        settings = self.host.settings()
        if not self._session or self._session.settings != settings or self._checks % CHECKS_PER_SESSION == 0:
            self._session = self.host.session(settings)
        session = self._session
        session.reader.deep = True
        plan = session.glance()  # As `doctor`, but with no copy of the engine started at each check.
        report = wanted_versions.added_to(build.diagnosed(session.name, plan))
        if plan.host.snapshot.journal.at_work:
            return Look(report, Verdict("Unknown", "ChangeUnderWay", "A gpunode run is changing this host."))
        if report.status == "healthy" and self._is_tainted():
            report = wanted_versions.added_to(session.verify())
            return Look(report, verdict_on(report), plan, report.status == "healthy")
        return Look(report, verdict_on(report), plan)

    def _is_tainted(self) -> bool:
        if self.publisher and self.taint:
            with self._trying("read the Node"):
                return self.publisher.has_taint(self.taint)
        return False

    def _repair(self, look: Look) -> bool:
        if not self.repairer:
            return False

        def on_start() -> None:
            assert look.plan
            settings = look.plan.host.settings
            self._stuck_at = time.monotonic() + REPAIR_SECONDS + settings.drain_timeout + settings.wave_pause
            self._publish(look)

        with self._trying("repair"):
            self.repairer.settle()
            return bool(look.plan and self.repairer.consider(look.plan, self._tell, on_start))
        return False

    def _tell(self, reason: str, message: str, is_warning: bool = False) -> None:
        if self.publisher:
            self.publisher.tell(reason, message, is_warning)
        self.printer.progress(message)

    def _publish(self, look: Look, only_metrics: bool = False) -> None:
        if self.publisher and not only_metrics:
            self._is_published = False
            with self._trying("update the Node"):
                self.publisher.send(self.repairer.remark if self.repairer else "")
                self._is_published = True
        with self._trying("write the metrics"):
            run, earlier = RunReport("watch", [look.report]), self.metrics
            self.metrics = prometheus.text(run, look.verdict.time.timestamp(), self._gauges())
            if self.save_metrics and self.metrics != earlier:
                self.save_metrics(self.metrics)

    def _gauges(self) -> Iterator[prometheus.Gauge]:
        host = {"host": self.host.name}
        if self.publisher:
            yield "watch_published", "0 while the Node cannot be updated.", [(host, self._is_published)]
        if self.repairer:
            states = [({**host, "state": state}, state == self.repairer.state) for state in get_args(State)]
            yield "watch_repair_state", "1 for the state that the repairs of this host are in.", states

    @contextlib.contextmanager
    def _trying(self, step: str) -> Iterator[None]:
        """Keep a failure of the block from ending the loop, and log it unless it is the same as before."""
        try:
            yield
        except Exception as error:
            earlier, self._troubles[step] = self._troubles.get(step), _described(error)
            if self._troubles[step] != earlier:
                with contextlib.suppress(OSError):
                    self.printer.progress(f"The watch could not {step}: {self._troubles[step]}")
        else:
            if self._troubles.pop(step, None):
                self.printer.progress(f"The watch can {step} again.")


def _described(error: Exception) -> str:
    if isinstance(error, GpunodeError | OSError):
        return str(error)
    where = traceback.extract_tb(error.__traceback__)[-1]  # Its text may quote anything.
    return f"this is a bug in gpunode: {type(error).__name__} in {where.name}, line {where.lineno}"
