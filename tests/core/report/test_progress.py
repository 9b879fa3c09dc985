"""The progress line, by a made-up clock."""

import io
import os
import time

import pytest

from gpunode.formats.terminal import ERASE_LINE
from gpunode.report.progress import ProgressCounter
from gpunode.report.render import meter as progress
from gpunode.report.render import terminal


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def watch(clock, seconds):
    counter = ProgressCounter("wave 3", 40)
    meter, counter.done = progress.Meter(counter), 7
    with counter.in_flight("slow\x1b[2J\nhost"):
        for _ in range(seconds * 4):
            clock[0] += 0.25
            with counter.in_flight("quick"):
                meter.tick()


def test_a_pipe_gets_nothing_of_a_short_run_and_a_few_lines_of_a_long_one(clock, capsys):
    watch(clock, 9)
    assert capsys.readouterr() == ("", "")
    watch(clock, 75)
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.splitlines() == [
        f"[{at}] wave 3, 7 of 40 hosts done; 2 in flight: slow\\x1b[2J host ({at}), quick"
        for at in ("0:10", "0:40", "1:10")
    ]


def test_a_terminal_gets_one_line_that_fits_and_gives_way(clock, monkeypatch):
    screen = io.StringIO()
    screen.isatty, screen.fileno = lambda: True, lambda: 2
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(os, "get_terminal_size", lambda file: os.terminal_size((41, 24)))
    watch(clock, 1)
    assert screen.getvalue() == ""
    watch(clock, 3)
    terminal.write([("a report", None)], to_stderr=True)
    *drawn, last = screen.getvalue().split(ERASE_LINE)[1:]
    assert [len(line) for line in drawn] == [40] * 5 and last == "a report\n"
