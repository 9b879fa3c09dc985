"""What a release stored must open in every later one, so the files in `stored/` are never made again."""

import json
import shutil
from pathlib import Path

import pytest

from gpunode.fleet.session import Session, settings_from
from gpunode.onhost.journal import history, journal
from gpunode.transport.offline import SavedTransport, read_snapshot_file
from tests.support.history import applied, debug, runs_of
from tests.support.hosts import CONTAINERD_CONFIG, TOOLKIT_CONFIG

FORMAT_1 = Path(__file__).parent / "stored/format-1"


def test_a_journal_of_format_1_is_reverted_run_by_run(tree):
    shutil.copytree(FORMAT_1 / "tree", tree.root, dirs_exist_ok=True)
    assert [change.path for change in tree.revert().changes] == [TOOLKIT_CONFIG]
    assert "as-volume-mounts = true" not in tree.read(TOOLKIT_CONFIG)
    tree.revert()
    assert tree.read(CONTAINERD_CONFIG) == "version = 2\n# mine\n"
    assert not tree.path(TOOLKIT_CONFIG).exists()


@pytest.mark.parametrize("batches", [None, ["a" * 32, "b" * 32]])
def test_its_runs_are_listed_and_reverted_by_id_and_stay_in_the_history(tree, batches):
    shutil.copytree(FORMAT_1 / "tree", tree.root, dirs_exist_ok=True)
    state = json.loads(tree.read(journal.STATE))
    for run, batch in zip(state["runs"], batches or [], strict=False):
        run["batch"] = batch
    tree.write(journal.STATE, json.dumps(state))
    first, second = runs_of(tree)
    assert (first.time, first.files) == ("2026-12-25T14:34:43Z", [CONTAINERD_CONFIG, TOOLKIT_CONFIG])
    assert (first.who, first.version, first.rules, first.related) == (None, None, None, [second.id])
    for run in (second, first):
        assert f"This undoes run {run.id} of 2026-12-25 14:34 UTC." in tree.revert(revert=run.id).notices
    assert tree.read(CONTAINERD_CONFIG) == "version = 2\n# mine\n"
    assert [(run.id, run.revert) for run in runs_of(tree)[:2]] == [
        (first.id, "reverted"),
        (second.id, "reverted"),
    ]
    assert json.loads(tree.read(journal.STATE))["format"] == 1


def test_its_runs_stay_in_the_history_once_they_are_merged(tree, monkeypatch):
    shutil.copytree(FORMAT_1 / "tree", tree.root, dirs_exist_ok=True)
    monkeypatch.setattr(history, "KEPT_RUNS", 2)
    old = [(run.id, run.files, "merged") for run in runs_of(tree)]
    new = [applied(tree, **debug(number)) for number in range(2)]
    runs = runs_of(tree)
    assert [(run.id, run.files, run.revert) for run in runs[:2]] == old and [
        run.id for run in runs[2:]
    ] == new


def test_a_snapshot_of_format_1_is_planned_on():
    document = read_snapshot_file(FORMAT_1 / "snapshot.json")
    plan = Session("host", SavedTransport(document), settings_from({})).plan()
    assert list(plan.restarts) == ["containerd.service"]
    assert [workload.name for workload in plan.host.snapshot.workloads] == ["default/web/main"]


def test_engines_and_files_that_a_snapshot_predates_do_not_stop_its_plan():
    document = read_snapshot_file(FORMAT_1 / "snapshot-of-a-tree.json")
    plan = Session("host", SavedTransport(document), settings_from({})).plan()
    assert [engine.name for engine in plan.host.engines] == ["k3s"]
    (finding,) = (one for one in plan.findings if one.rule == "k3s-template-broken")
    assert "config.toml.d/*.toml. Take a new snapshot" in finding.blocked_reason
