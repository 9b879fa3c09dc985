"""A deadline that does not count the time that the user spends at a prompt."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import gevent

ComplaintAfter = Callable[[int], str | None]  # Takes the seconds that have passed.


@contextlib.contextmanager
def deadline(complaint_after: ComplaintAfter, error: type[BaseException] = TimeoutError) -> Iterator[None]:
    """Ask `complaint_after` each second, and raise its text as an `error` in this greenlet.

    Seconds are counted by ticks and not by the clock, because a prompt stops every greenlet.
    """
    waiter, ticks = gevent.getcurrent(), itertools.count(1)

    def tick() -> None:
        if complaint := complaint_after(next(ticks)):
            timer.stop()
            waiter.throw(error(complaint))

    with gevent.get_hub().loop.timer(1, 1) as timer:
        timer.start(tick, update=True)
        try:
            yield
        finally:
            timer.stop()
