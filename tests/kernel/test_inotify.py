"""root runs out of inotify instances, at the kernel's own limit."""

import pytest

pytestmark = [pytest.mark.lab, pytest.mark.extended]

RULE, KEY = "inotify-limit-reached", "fs.inotify.max_user_instances"
# Takes instances until the kernel refuses, and leaves a child that holds them.
HOARDER = """
import ctypes, os, signal
while ctypes.CDLL(None).inotify_init() >= 0:
    pass
if not os.fork():
    os.closerange(0, 3)
    signal.pause()
"""
# What the device plugin does first.
WATCHER = """
import ctypes, os
if ctypes.CDLL(None, use_errno=True).inotify_init() < 0:
    print(os.strerror(ctypes.get_errno()))
"""


def watcher_error(bench):
    return bench.node.exec("python3", "-c", WATCHER, check=True).stdout.strip()


def test_the_raised_limit_outlasts_a_reboot_and_a_revert_lowers_it(boot):
    bench = boot("vm-no-engine")
    assert (bench.sh(f"sysctl -n {KEY}"), watcher_error(bench)) == ("128", "")
    bench.node.exec("python3", "-c", HOARDER, check=True)
    assert watcher_error(bench) == "Too many open files"
    evidence = bench.finding(RULE)["evidence"]
    assert evidence.startswith(f"root uses 128 inotify instances, and the limit {KEY} is 128. python3 holds")

    code, report = bench.gpunode("apply", "-y", only=RULE)
    assert (code, report["applied"], watcher_error(bench)) == (0, True, ""), report
    before = bench.state()
    code, report = bench.gpunode("apply", "-y", only=RULE)
    assert (code, report["changes"], bench.state()) == (0, [], before)

    bench.node.reboot()
    assert bench.sh(f"sysctl -n {KEY}") == "1024"
    _, report = bench.gpunode("revert", "-y")
    assert report["applied"], report
    assert bench.sh(f"sysctl -n {KEY}; grep -rl inotify /etc/sysctl.d || true") == "128"
