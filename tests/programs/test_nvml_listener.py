"""The deadline of the probe, on programs that speak as it does."""

import os
import signal

import pytest

from gpunode.onhost.gpu.driver import probe_answer
from gpunode.onhost.gpu.nvml_listener import listen, run_probe

PRELUDE = """
import os, time
def say(step): os.write(1, ('\\n{"driver_version": "%s"}\\n' % step).encode())
"""


def heard(program, seconds=1.5):
    outcome = listen(lambda: exec(PRELUDE + program, {}), seconds)
    return outcome.status, (probe_answer(outcome.output) or {}).get("driver_version")


def test_a_hang_loses_no_earlier_answer():
    assert heard('say(1); os.write(1, b\'{"driver_version": "2\'); time.sleep(60)') == (None, "1")


def test_each_answer_has_the_whole_time():
    assert heard("for step in range(4): time.sleep(0.5); say(step)") == (0, "3")


def test_a_librarys_chatter_buys_no_time():
    assert heard("while True: os.write(1, b'retrying'); time.sleep(0.05)", 0.3) == (None, None)


def test_a_crash_is_told_from_a_hang():
    assert heard("os.kill(os.getpid(), 9)") == (-9, None)


def test_it_has_none_of_our_files_and_variables(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with open(os.devnull) as lock:
        is_held = f"os.path.exists('/proc/self/fd/{lock.fileno()}')"
        assert heard(f"say([{is_held}, *sorted(os.environ)])") == (0, "[False, 'LC_ALL', 'PATH']")


def test_a_crash_dumps_none_of_our_memory():
    assert heard("import ctypes; PR_GET_DUMPABLE = 3; say(ctypes.CDLL(None).prctl(PR_GET_DUMPABLE))") == (
        0,
        "0",
    )


def test_it_ends_on_a_signal_that_a_change_ignores():
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        assert heard("os.kill(os.getpid(), 15); say(1)") == (-15, None)
    finally:
        signal.signal(signal.SIGTERM, before)


def test_its_last_words_are_kept():
    outcome = listen(lambda: exec("raise SystemExit('no nodes')"), 5)
    assert (outcome.status, outcome.stderr_tail()) == (1, "no nodes")


@pytest.mark.parametrize(
    ("end", "status"), [("", 0), ("os.kill(os.getpid(), 15)", -15), ("os.kill(os.getpid(), 9)", -9)]
)
def test_a_library_path_of_ours_does_not_reach_its_linker(monkeypatch, end, status):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/cuda/lib64/stubs")
    outcome = run_probe([], PRELUDE + f"say('LD_' in open('/proc/self/environ').read()); {end}", 20)
    assert (outcome.status, probe_answer(outcome.output)) == (status, {"driver_version": "False"})
