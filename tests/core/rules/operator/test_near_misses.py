"""For each rule: a function that plans a host from one detail, a wrong detail and a right one."""

import pytest

from tests.support.near_misses import check_pair
from tests.support.software import operator
from tests.support.working import (
    OPERATORS,
    on_k3s,
)


def toolkit_pod(host, has_lock, **pod):
    on_k3s(host.operator(), OPERATORS)
    operator.marked(host, "validations/driver-ready", pod["age"])
    operator.has_pod(host, "toolkit", **pod)
    if has_lock:
        operator.holds_lock(host, "toolkit", pod["age"], RUNTIME="containerd")
    return host.plan()


PAIRS = {
    "operator-broken": (lambda host, has_lock: toolkit_pod(host, has_lock, age=3000), False, True),
    "operator-starting": (lambda host, has_lock: toolkit_pod(host, has_lock, age=100), False, True),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
