"""One run at a time. That a killed run leaves no lock behind is part of every test of a kill."""

import pytest

from tests.support.history import runs_of
from tests.support.nodes import BIN, rules

pytestmark = pytest.mark.lab


def test_a_second_run_is_refused_and_the_first_goes_on(trial):
    second = trial.session()
    early_plan = second.plan()
    with trial.held_at("container mkdir", [BIN / "gpunode", "apply", "-y", trial.node.inventory]) as first:
        during = trial.files()
        report = second.apply(early_plan)
        assert (report.outcome, report.message) == ("refused", "Another gpunode run is changing this host")
        # This one finds nothing left to change, but the first may yet roll back.
        third = trial.session(only=["runtime-not-registered"])
        report = third.apply(third.plan())
        assert report.is_bad and rules(report.model_dump()) == ["apply-interrupted"]
        assert trial.files() == during
        assert [run.outcome for run in runs_of(trial)] == ["running"]
        trial.release()
        first.communicate(timeout=120)
    assert first.returncode == 0
    assert "since the plan was made" in second.apply(early_plan).message
    trial.assert_recovers()
