"""Kills around a reload of the real dockerd, whose undoing passes through a stopgap file."""

import re

import pytest

from tests.support.faults import KILL
from tests.support.software.docker import DAEMON_JSON

pytestmark = pytest.mark.lab

DEFAULT = "docker info --format {{.DefaultRuntime}}"


def steps_of(trial, run):
    run()
    return [step for step in trial.steps() if "daemon.json" in step or step.startswith("reload")]


def kill_at(step, run):
    print("SIGKILL before:", step)
    assert "killed by signal 9" in run({re.escape(step): KILL}).message


@pytest.fixture
def trial(boot):
    return boot("docker", default_runtime=True, skip="dev-char-symlinks-missing")


def assert_reverts_under_the_running_container(trial):
    report = trial.revert_all()
    assert not report.is_bad, report.message
    trial.assert_as_before()
    assert trial.sh(DEFAULT) == "runc"


@pytest.mark.extended
def test_a_kill_inside_a_revert(trial, every_step):
    steps = ["reload"]
    if every_step:
        trial.apply()
        steps = steps_of(trial, trial.revert_all)
    for step in steps:
        assert trial.apply().status == "changed"
        kill_at(step, trial.revert_all)
        assert_reverts_under_the_running_container(trial)


@pytest.mark.extended
def test_a_kill_inside_the_rollback_of_a_default_that_starts_nothing(trial, every_step):
    trial.write("/etc/nvidia-container-runtime/config.toml", 'nvidia-container-runtime.runtimes = ["none"]\n')
    trial.original = trial.files()
    for step in steps_of(trial, trial.apply) if every_step else [f"rename {DAEMON_JSON} #3"]:
        kill_at(step, trial.apply)
        trial.assert_rolled_back(trial.apply(), "cannot start a container")
        assert trial.sh(DEFAULT) == "runc"


def test_a_usual_apply_writes_the_file_once(boot):
    trial = boot("docker", skip="dev-char-symlinks-missing")
    steps = steps_of(trial, trial.apply)
    assert [step for step in steps if step.startswith(("rename /etc", "reload"))] == [
        f"rename {DAEMON_JSON}",
        "reload",
    ]
