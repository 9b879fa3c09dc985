"""Quoted booleans and misplaced keys in the files of k0s and MicroK8s."""

import pytest

from gpunode.errors import RefusalError
from tests.support.hosts import RUNTIME, V3, Tree
from tests.support.software.distributions import (
    DROP_INS,
    NEW,
    OLD,
    SNAP_UNIT,
    STOCK,
    TEMPLATE,
    handler,
    hows,
    k0s,
    microk8s,
)

WRONG_TYPE, MISPLACED = "containerd-config-wrong-type", "containerd-config-key-misplaced"
THEIRS, QUOTED = f"{DROP_INS}/gpu.toml", 'SystemdCgroup = "true"\n'


@pytest.mark.parametrize(("release", "version"), [(OLD, 2), (NEW, 3)])
def test_the_quotes_come_off_in_a_k0s_drop_in(host, release, version):
    text = handler(version, RUNTIME) + QUOTED
    plan = k0s(host, release, gpu=text).runs(nvidia=RUNTIME).plan()
    assert [finding.rule for finding in plan.findings] == [WRONG_TYPE]
    assert plan.files[THEIRS].after == text.replace('"true"', "true")
    assert hows(plan) == {"k0sworker.service": "watch"}


def test_the_microk8s_template_is_restarted_onto_only_if_its_mistake_was_loaded(host):
    text = STOCK + handler(2, RUNTIME) + QUOTED
    plan = microk8s(host, text).runs(nvidia=RUNTIME).plan()
    assert host.after(plan, TEMPLATE) == text.replace('"true"', "true")
    assert hows(plan) == {f"{SNAP_UNIT}.service": "restart"}
    plan = host.write(TEMPLATE, text).plan()
    assert (list(plan.files), plan.restarts) == ([TEMPLATE], {})


@pytest.mark.parametrize("path", [THEIRS, TEMPLATE])
def test_a_key_below_a_header_is_named_and_moved_on_request(host, path):
    text = STOCK * (path == TEMPLATE) + handler(2, RUNTIME) + "oom_score = -999\n"
    (microk8s(host, text) if path == TEMPLATE else k0s(host, OLD, gpu=text)).runs(nvidia=RUNTIME)
    assert host.finding(MISPLACED).evidence.startswith(f"oom_score in {path}:{len(text.splitlines())} ")
    assert host.plan().is_empty and host.write_plan(fix=MISPLACED).restarts
    after = host.read(path)
    assert after.index("oom_score") < after.index("[") and MISPLACED not in host.rules()
    assert sorted(filter(None, after.split("\n"))) == sorted(filter(None, text.split("\n")))


def test_a_version_that_k0s_would_reject_is_not_moved_up(host):
    k0s(host, gpu=handler(3, RUNTIME) + "version = 2\n").runs(nvidia=RUNTIME)
    assert "only drop-ins of version 3" in host.finding(MISPLACED, fix=MISPLACED).blocked_reason


def test_no_revert_to_quotes_that_stop_containerd(host):
    Tree(k0s(host, gpu=f'[{V3}]\nenable_cdi = "true"\n').root).apply()
    with pytest.raises(RefusalError, match="boolean in quotes"):
        host.runs(nvidia=RUNTIME).session().plan_revert()
