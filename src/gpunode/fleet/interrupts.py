"""Handlers that make Ctrl-C, SIGTERM and SIGHUP end a run in the greenlet that drives it.

Python raises a signal's exception in whichever greenlet is running, where a library could swallow it.
"""

import contextlib
import getpass
import signal
from collections.abc import Callable, Iterator
from functools import cache
from types import FrameType

import gevent

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
WAKE_SECONDS = 0.25


def raise_in(driver: object, exception_for: Callable[[int], BaseException]) -> None:
    """Make each signal raise `exception_for(status)` in `driver`, with a shell's exit status for it."""
    is_ending = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal is_ending
        was_ending, is_ending = is_ending, True
        if was_ending and number != signal.SIGINT:
            return  # `timeout` and a closing terminal send theirs twice, and an uncordon may be under way.
        is_at_a_prompt = frame and frame.f_globals is vars(getpass)  # No other greenlet runs until it ends.
        # A second Ctrl-C does not wait for a greenlet that is stuck.
        if was_ending or is_at_a_prompt or gevent.getcurrent() is driver:
            raise exception_for(128 + number)
        gevent.kill(driver, exception_for(128 + number))

    _keep_waking()
    for number in SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, interrupt)


@cache
def _keep_waking() -> None:
    """Wake the loop regularly, since it would sleep through a signal that comes just before it sleeps."""
    gevent.get_hub().loop.timer(WAKE_SECONDS, WAKE_SECONDS, ref=False).start(lambda: None)


@contextlib.contextmanager
def raised_here() -> Iterator[None]:
    """Within the block, make each signal raise a `KeyboardInterrupt` whose argument is the exit status."""
    if not gevent.get_hub().main_hub:
        yield
        return
    gevent.get_hub().NOT_ERROR += (KeyboardInterrupt,)  # Otherwise gevent prints it beside our message.
    previous = {number: signal.getsignal(number) for number in SIGNALS}
    raise_in(gevent.getcurrent(), KeyboardInterrupt)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
