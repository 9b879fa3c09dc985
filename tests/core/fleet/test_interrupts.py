"""Ctrl-C, while other hosts are being worked on."""

import contextlib
import signal
import time

import gevent
import pytest

from gpunode.fleet import interrupts
from gpunode.fleet.pool import Pool


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_a_connections_greenlet_ends_the_wave_and_lets_its_hosts_clean_up(number):
    events = []

    def connection():
        with contextlib.suppress(BaseException):  # As a thread does.
            signal.raise_signal(number)

    def change(name, slot):
        events.append(f"{name} began")
        try:
            gevent.spawn(connection)
            gevent.sleep(0.5)
        finally:
            gevent.sleep(0.01)
            events.append(f"{name} cleaned up")

    with pytest.raises(KeyboardInterrupt, match=str(128 + number)), interrupts.raised_here():
        Pool(1).map(change, "ab")
    assert events == ["a began", "a cleaned up"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_signal_just_before_the_loop_sleeps_is_not_left_waiting():
    def just_before_sleep():
        last.stop()
        signal.raise_signal(signal.SIGTERM)

    loop, began = gevent.get_hub().loop, time.monotonic()
    with (
        loop.prepare(priority=loop.MINPRI) as last,
        pytest.raises(KeyboardInterrupt),
        interrupts.raised_here(),
    ):
        last.start(just_before_sleep)
        gevent.sleep(10)
    assert time.monotonic() - began < 5
