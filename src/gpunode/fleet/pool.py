"""Works on many hosts, a bounded number at a time. A host that is slow gives its slot to the next."""

import resource
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

import gevent
import gevent.pool
from gevent.lock import Semaphore

T = TypeVar("T")
Result = TypeVar("Result")

SLOTS = 32  # More would only queue for the controller's one core, where their logins would time out.
MOST_OPEN = 256
FILES_FOR_A_HOST, SPARE_FILES = 4, 64  # The pipes of a request's ssh, and of the one that holds a lock.
LOGIN_SECONDS = 1.0
FIRST_SECONDS, LEAST_SECONDS, TIMES_THE_USUAL = 10.0, 2.0, 3


def most_open() -> int:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return MOST_OPEN
    return max(1, min(MOST_OPEN, (files - SPARE_FILES) // FILES_FOR_A_HOST))


class Slot:
    """One host's. It starts with the time for a login."""

    def __init__(self, free: Semaphore) -> None:
        self._free = free
        self._lapse: gevent.Greenlet | None = None
        self.keep_for(LOGIN_SECONDS)

    def keep_for(self, seconds: float) -> None:
        """Waits for a new one if it has lapsed."""
        if self._lapse is None:
            self._free.acquire()
        else:
            self._lapse.kill(block=False)
        self._lapse = gevent.spawn_later(seconds, self.give_up)

    def give_up(self) -> None:
        if (lapse := self._lapse) is not None:
            self._lapse = None
            self._free.release()
            if lapse is not gevent.getcurrent():
                lapse.kill(block=False)


class SlowHostThreshold:
    """How long a host may take before it counts as slow."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=SLOTS)

    @property
    def seconds(self) -> float:
        if not self._recent:
            return FIRST_SECONDS
        return max(LEAST_SECONDS, TIMES_THE_USUAL * statistics.median(self._recent))

    def timed(self, job: Callable[[], T]) -> T:
        """Only a success counts, or hosts that time out would set the pace."""
        start = time.monotonic()
        result = job()
        self._recent.append(time.monotonic() - start)
        return result


class Pool:
    def __init__(self, parallel: int = 0) -> None:
        """`parallel` is the user's limit, which slow hosts count towards too."""
        self.most_open = min(parallel or MOST_OPEN, most_open())
        self.slots = min(parallel or SLOTS, self.most_open)

    def map(self, do: Callable[[T, Slot], Result], items: Sequence[T]) -> list[Result]:
        """They begin in order."""
        free, running = Semaphore(self.slots), gevent.pool.Pool(self.most_open)

        def run(item: T, slot: Slot) -> Result:
            try:
                return do(item, slot)
            finally:
                slot.give_up()

        try:
            started = []
            for item in items:
                running.wait_available()
                started.append(running.spawn(run, item, Slot(free)))
            return [one.get() for one in started]
        finally:
            running.kill()  # Waits, so that a drain can lift its cordon.
