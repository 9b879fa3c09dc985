"""A pool that works on a bounded number of hosts at a time. A slow host gives its slot to the next."""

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
FILES_PER_HOST, SPARE_FILES = 4, 64  # The pipes of a request's ssh, and of the ssh that holds a lock.
LOGIN_SECONDS = 1.0
FIRST_SECONDS, MIN_SECONDS, TIMES_THE_MEDIAN = 10.0, 2.0, 3


def most_open() -> int:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return MOST_OPEN
    return max(1, min(MOST_OPEN, (files - SPARE_FILES) // FILES_PER_HOST))


class Slot:
    """One host's slot in the pool. At first it is held for as long as a login should take."""

    def __init__(self, free: Semaphore) -> None:
        self._free = free
        self._expiry: gevent.Greenlet | None = None
        self.keep_for(LOGIN_SECONDS)

    def keep_for(self, seconds: float) -> None:
        """Hold the slot for `seconds` from now. If it has expired, wait for a free slot first."""
        if self._expiry is None:
            self._free.acquire()
        else:
            self._expiry.kill(block=False)
        self._expiry = gevent.spawn_later(seconds, self.release)

    def release(self) -> None:
        if (expiry := self._expiry) is not None:
            self._expiry = None
            self._free.release()
            if expiry is not gevent.getcurrent():
                expiry.kill(block=False)


class SlowHostThreshold:
    """The time that a host may take before it counts as slow."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=SLOTS)

    @property
    def seconds(self) -> float:
        if not self._recent:
            return FIRST_SECONDS
        return max(MIN_SECONDS, TIMES_THE_MEDIAN * statistics.median(self._recent))

    def timed(self, job: Callable[[], T]) -> T:
        """Run `job`, and record its time if it succeeds. Hosts that time out must not raise the threshold."""
        start = time.monotonic()
        result = job()
        self._recent.append(time.monotonic() - start)
        return result


class Pool:
    def __init__(self, parallel: int = 0) -> None:
        """Size the pool. `parallel` is the user's limit, which slow hosts count towards too."""
        self.most_open = min(parallel or MOST_OPEN, most_open())
        self.slots = min(parallel or SLOTS, self.most_open)

    def map(self, do: Callable[[T, Slot], Result], items: Sequence[T]) -> list[Result]:
        """Call `do` on each item, starting them in order, and return the results in that order."""
        free, running = Semaphore(self.slots), gevent.pool.Pool(self.most_open)

        def run(item: T, slot: Slot) -> Result:
            try:
                return do(item, slot)
            finally:
                slot.release()

        try:
            started = []
            for item in items:
                running.wait_available()
                started.append(running.spawn(run, item, Slot(free)))
            return [greenlet.get() for greenlet in started]
        finally:
            running.kill()  # Waits, so that a drain can lift its cordon.
