"""The bounded pool, on jobs that only wait."""

import resource

import gevent
import pytest
from gevent.event import Event

from gpunode.fleet import pool
from gpunode.fleet.pool import Pool, SlowHostThreshold


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for name, value in {"SLOTS": 4, "MOST_OPEN": 20, "LOGIN_SECONDS": 0.01}.items():
        monkeypatch.setattr(pool, name, value)


class Occupancy:
    def __init__(self):
        self.inside = self.most = 0

    def stay(self, seconds):
        self.inside += 1
        self.most = max(self.most, self.inside)
        gevent.sleep(seconds)
        self.inside -= 1


def test_hosts_that_answer_go_a_few_at_a_time_and_come_back_in_order():
    occupancy = Occupancy()

    def do(number, slot):
        slot.keep_for(60)
        occupancy.stay(0.002 * (number % 3))
        return number

    assert Pool().map(do, range(50)) == list(range(50))
    assert occupancy.most == 4


def test_more_dead_hosts_than_slots_do_not_keep_the_living_waiting():
    living_are_done = Event()

    def do(name, slot):
        if name == "hangs after login":
            slot.keep_for(0.01)
        if name == "last":
            living_are_done.set()
        return name in ("alive", "last") or living_are_done.wait(10)

    assert all(Pool().map(do, [*["silent", "hangs after login"] * 8, *["alive"] * 30, "last"]))


def test_a_slow_login_waits_for_a_slot_before_it_goes_on():
    occupancy = Occupancy()

    def do(number, slot):
        gevent.sleep(0.05)
        slot.keep_for(60)
        occupancy.stay(0.03)

    Pool().map(do, range(16))
    assert occupancy.most <= 4


@pytest.mark.parametrize(
    ("files", "parallel", "most"), [(1024, 0, 20), (104, 0, 10), (1024, 2, 2), (20, 0, 1)]
)
def test_slow_hosts_are_bounded_by_the_open_files_and_by_the_user(monkeypatch, files, parallel, most):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (files, files))
    occupancy, is_full = Occupancy(), Event()

    def do(number, slot):
        if occupancy.inside + 1 == most:
            gevent.spawn_later(0.05, is_full.set)
        occupancy.inside += 1
        occupancy.most = max(occupancy.most, occupancy.inside)
        is_full.wait(10)
        occupancy.inside -= 1

    Pool(parallel).map(do, range(30))
    assert occupancy.most == most


def test_a_host_is_slow_by_the_measure_of_those_that_succeeded(monkeypatch):
    threshold, clock = SlowHostThreshold(), iter([0, 0, 4, 0, 5, 0, 90])
    monkeypatch.setattr(pool.time, "monotonic", lambda: next(clock))
    with pytest.raises(ZeroDivisionError):
        threshold.timed(lambda: 1 / 0)
    assert threshold.seconds == pool.FIRST_SECONDS
    for _ in range(3):
        threshold.timed(lambda: None)
    monkeypatch.undo()
    assert threshold.seconds == 15
