"""The controller goes away, and the host sees the change through alone."""

import json
import os
import re
import signal
import sys

import pytest

from tests.support.faults import FIRST_STEP, RESTART, ends_of_each_kind
from tests.support.nodes import BIN
from tests.support.project import PROJECT

pytestmark = pytest.mark.lab

# The sshd processes among the change's ancestors, short of the one that listens.
CUT = """
listener=$(systemctl show --property MainPID --value ssh) pid=$PPID connection=
while pid=$(($(ps -o ppid= -p $pid))); [ $pid != $listener ]; do
    [ "$(cat /proc/$pid/comm)" != sshd ] || connection="$connection $pid"
done
[ -n "$connection" ]
kill -KILL $connection 2>/dev/null || true  # The second may end with the first.
"""
# A node has no logind, so a login stays in sshd's cgroup.
END_LOGIN = """
kill -KILL -$(($(ps -o pgid= -p $(ps -o ppid= -p $PPID))))
systemctl kill --signal KILL ssh
"""


def cut_at(step, trial, trap=CUT):
    print("connection cut before:", step)
    report = trial.apply({step: trap}, over_ssh=True)
    assert report.outcome == "unknown", report.message


def assert_finished_alone(trial):
    assert not trial.has_open_run()
    finished = trial.files()
    trial.assert_recovers()
    assert trial.steps() == [] and trial.files() == finished != trial.original


def test_a_cut_connection(trial, every_step):
    steps = [RESTART]
    if every_step:
        trial.apply()
        steps = list(map(re.escape, trial.steps()))
    for step in steps:
        if every_step:
            trial.assert_reverts()
        cut_at(step, trial)
        assert_finished_alone(trial)


@pytest.mark.extended
def test_a_cut_connection_and_a_daemon_that_refuses_the_file(trial, every_step):
    trial.make_daemon_faulty()
    trial.daemon_fault("refuses")
    steps = [FIRST_STEP]
    if every_step:
        trial.apply()
        steps = list(map(re.escape, ends_of_each_kind(trial.steps())))
    for step in steps:
        trial.sh("rm -rf /var/lib/gpunode; systemctl restart containerd")
        cut_at(step, trial)
        assert "systemctl restart containerd.service #2" in trial.steps()
        trial.assert_as_before()
    trial.daemon_fault(None)
    trial.assert_recovers()


@pytest.mark.extended
def test_the_login_s_process_group_and_cgroup_are_killed(trial):
    cut_at(FIRST_STEP, trial, END_LOGIN)
    assert_finished_alone(trial)


def press_ctrl_c(trial, command):
    """Returns the controller's status and output, which it must give while the host is still at work."""
    with trial.held_at(RESTART, command) as controller:
        os.killpg(controller.pid, signal.SIGINT)
        output, errors = controller.communicate(timeout=40)
    assert "Traceback" not in errors
    trial.look()
    trial.release()
    trial.await_end()
    assert_finished_alone(trial)
    return controller.returncode, output


def test_ctrl_c_of_gpunode(trial):
    status, output = press_ctrl_c(trial, [BIN / "gpunode", "apply", "-y", "--json", trial.node.inventory])
    (host,) = json.loads(output)["hosts"]
    assert (status, host["status"], host["outcome"]) == (130, "failed", "unknown")


@pytest.mark.extended
def test_ctrl_c_of_pyinfra(trial):
    command = [BIN / "pyinfra", "-y", trial.node.inventory, "deploys/gpu_node.py"]
    assert press_ctrl_c(trial, command)[0] == 130


@pytest.mark.extended
def test_ctrl_c_on_the_node_itself(boot):
    """Here the signal also reaches the host's side, which is in the terminal's process group."""
    trial = boot(
        binds={path: path for path in map(str, {PROJECT, sys.prefix, sys.base_prefix}) if path != "/usr"}
    )
    apply = ["env", f"PYTHONPATH={PROJECT}/src", str(BIN / "gpunode"), "apply", "-y", "--json", "@local"]
    output = press_ctrl_c(trial, trial.node.command(*apply))[1]
    assert json.loads(output)["hosts"][0]["outcome"] == "unknown"
