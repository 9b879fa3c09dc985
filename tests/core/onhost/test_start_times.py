"""When a service started, after the clock has moved."""

import time

import pytest

from gpunode.onhost.system import units
from gpunode.onhost.system.tree import Tree


@pytest.mark.parametrize(("stamped_ago", "ago"), [(10, 10), (3600, 3599), (-3600, 10)])
def test_neither_a_suspend_nor_a_step_of_the_clock_makes_a_start_later(tmp_path, stamped_ago, ago):
    (tmp_path / "a.service").write_text("[Service]\nExecStart=/bin/a\n")
    now = time.time()
    state = {
        "LoadState": "loaded",
        "FragmentPath": "/a.service",
        "ExecMainStartTimestampMonotonic": str(int((time.monotonic() - 10) * 1e6)),
        "ExecMainStartTimestamp": time.strftime("%a %F %T UTC", time.gmtime(now - stamped_ago)),
    }
    started = units.describe(Tree(str(tmp_path)), "a.service", state, [], [])["started"]
    assert started == pytest.approx(now - ago, abs=1.1)
