"""For each rule: what makes a host's plan from one detail, the wrong detail, and a right one."""

import pytest

from gpunode.fleet.session import plan_from
from gpunode.model.snapshot.workloads import Membership
from tests.support.near_misses import check_pair, state, toolkit_file
from tests.support.working import (
    on_k3s,
)


def cluster(host, **membership):
    node = on_k3s(host).plan().host
    snapshot = node.snapshot.model_copy(update={"cluster": Membership(node="gpu", **membership)})
    return plan_from(snapshot, node.settings)


PAIRS = {
    "cluster-not-checked": (lambda host, error: cluster(host, error=error), "no Node has its UUID", None),
    "config-file-invalid": (toolkit_file, "disable-require = no", "disable-require = false"),
    "config-file-unreadable": (
        lambda host, directory: on_k3s(host).write(f"/etc/rancher/k3s/{directory}/notes", "").plan(),
        "config.yaml",
        "config.yaml.d",
    ),
    "cordon-left-behind": (lambda host, is_ours: cluster(host, has_our_cordon=is_ours), True, False),
    "daemon-reload-owed": (lambda host, boot: state(host, journal={"owed_reload": boot}), "boot-1", "boot-0"),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
