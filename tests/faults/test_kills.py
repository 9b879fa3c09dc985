"""SIGKILL of the process that makes the change, and a power cut."""

import re

import pytest

from tests.support.faults import (
    AFTER_RESTART,
    CONFIG,
    FIRST_STEP,
    KILL,
    LAST_WORDS,
    ends_of_each_kind,
    kind_of,
)
from tests.support.history import runs_of

pytestmark = pytest.mark.lab


def kill_at(step, run):
    print("SIGKILL before:", step)
    report = run({re.escape(step): KILL})
    assert "killed by signal 9" in (report.message or "")


def kill_once_for_each_kind(trial, run):
    """Each run picks up from the last, and dies at the first kind of step that none has died at."""
    kinds = []
    while True:
        report = run({"".join(rf"(?!{re.escape(kind)}\b)" for kind in kinds) + ".*": KILL})
        if report.outcome != "unknown":
            assert not report.is_bad, report.message
            return kinds
        step = trial.steps()[-1]
        print("SIGKILL before:", step)
        assert kind_of(step) not in kinds, report.message
        kinds.append(kind_of(step))


@pytest.mark.extended
def test_a_kill_at_a_step_of_an_apply(trial, every_step):
    steps = ["container start"]
    if every_step:
        trial.apply()
        steps = trial.steps()
        trial.assert_reverts()
    for step in steps:
        kill_at(step, trial.apply)
        trial.assert_recovers()
        trial.assert_reverts()


@pytest.mark.extended
def test_kill_after_kill_through_each_kind_of_step(trial):
    kinds = kill_once_for_each_kind(trial, trial.apply)
    assert {"write /etc", "rename /etc", "symlink /dev", "systemctl restart", "container start"} < {*kinds}
    trial.assert_recovers()
    trial.assert_reverts()


def test_a_kill_inside_a_rollback(trial, every_step):
    trial.make_daemon_faulty()
    trial.daemon_fault("refuses")
    steps = ["systemctl restart containerd.service #2"]
    if every_step:
        trial.apply()
        recorded = trial.steps()
        steps = recorded[recorded.index("systemctl restart containerd.service") + 1 :]
    for step in steps:
        kill_at(step, trial.apply)
        was_put_back = trial.files()[CONFIG] == trial.original[CONFIG]
        trial.assert_rolled_back(trial.apply(), LAST_WORDS)
        assert not (was_put_back and "systemctl restart containerd.service #3" in trial.steps())
    trial.daemon_fault(None)
    trial.assert_recovers()


@pytest.mark.extended
def test_a_kill_inside_a_revert(trial, every_step):
    steps = ["systemctl restart containerd.service"]
    if every_step:
        trial.apply()
        trial.assert_reverts()
        steps = ends_of_each_kind(trial.steps())
    for step in steps:
        trial.assert_recovers()
        new = trial.files()
        kill_at(step, trial.revert_all)
        found = [finding.rule for finding in trial.session().plan().findings]
        assert ("apply-interrupted" in found) == trial.has_open_run()
        trial.assert_reverts()
        trial.assert_files_were_whole(new)


@pytest.mark.extended
def test_a_kill_before_a_daemon_refuses_the_file_and_another_while_that_is_undone(trial):
    trial.make_daemon_faulty()
    trial.daemon_fault("refuses")
    kill_at("systemctl restart containerd.service", trial.apply)
    kill_at(f"rename {CONFIG}", trial.apply)
    assert trial.node.exec("systemctl", "is-active", "containerd").returncode != 0
    report = trial.apply()
    assert "the changes of an earlier, interrupted run" in report.message
    trial.assert_rolled_back(report, LAST_WORDS)
    trial.daemon_fault(None)
    trial.assert_recovers()


@pytest.mark.extended
def test_a_kill_and_a_daemon_that_answers_the_next_plan_and_then_dies(trial):
    trial.make_daemon_faulty()
    kill_at(AFTER_RESTART, trial.apply)
    trial.daemon_fault("refuses")
    crash = """
        kill -KILL $(systemctl show --property MainPID --value containerd)
        while systemctl --quiet is-active containerd; do sleep 0.1; done
    """
    trial.assert_rolled_back(trial.apply({FIRST_STEP: crash}), "containerd.service did not come up")
    trial.daemon_fault(None)
    trial.assert_recovers()


@pytest.mark.extended
def test_a_kill_and_then_a_card_that_fails_under_a_new_gpu_pod(trial):
    kill_at(AFTER_RESTART, trial.apply)
    trial.node.start_pod("sleep", "600", handler="nvidia", env={"NVIDIA_VISIBLE_DEVICES": "all"})
    trial.node.nvml_fault("gpu-lost")
    pids = trial.engine_pids()
    assert "An earlier, interrupted run is still unfinished" in trial.apply().message
    assert trial.engine_pids() == pids
    trial.node.nvml_fault(None)
    trial.assert_recovers()


def test_undoing_a_killed_run_starts_no_service_that_was_stopped_since(trial):
    kill_at(AFTER_RESTART, trial.apply)
    trial.node.nvml_fault("gpu-lost")
    trial.sh("systemctl stop containerd")
    assert "the changes of an earlier, interrupted run" in trial.apply().message
    assert trial.sh("systemctl is-active containerd || true") == "inactive"
    assert [run.outcome for run in runs_of(trial)] == ["rolled-back"] * 2
    logged = trial.sh("journalctl --sync; journalctl --quiet --output cat -t gpunode")
    assert re.findall(r"outcome=(\S+)", logged) == ["interrupted", "rolled-back"]


@pytest.mark.extended
def test_a_kill_while_a_device_node_is_made(boot):
    trial = boot("driver-container-no-devices", device_nodes="node")
    kill_at("chmod /dev/.gpunode-PID", trial.apply)
    trial.assert_recovers()
