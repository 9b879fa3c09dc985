"""For each rule: a function that plans a host from one detail, a wrong detail and a right one."""

import pytest

from tests.support.hosts import TOOLKIT_CONFIG
from tests.support.near_misses import MOUNTS, check_pair
from tests.support.working import (
    on_kind,
)

PAIRS = {
    "kind-host-not-ready": (
        lambda host, value: on_kind(host).write(TOOLKIT_CONFIG, f"{MOUNTS} = {value}\n").plan(),
        "false",
        "true",
    ),
    "kind-node-without-gpu": (lambda host, has: on_kind(host, has_driver=has).plan(), False, True),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
