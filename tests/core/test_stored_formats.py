"""What a release stored must open in every later one, so the files in `stored/` are never made again."""

import shutil
from pathlib import Path

from gpunode.fleet.session import Session, settings_from
from gpunode.transport.offline import SavedTransport, read_snapshot_file
from tests.support.hosts import CONTAINERD_CONFIG, TOOLKIT_CONFIG

FORMAT_1 = Path(__file__).parent / "stored/format-1"


def test_a_journal_of_format_1_is_reverted_run_by_run(tree):
    shutil.copytree(FORMAT_1 / "tree", tree.root, dirs_exist_ok=True)
    assert [change.path for change in tree.revert().changes] == [TOOLKIT_CONFIG]
    assert "as-volume-mounts = true" not in tree.read(TOOLKIT_CONFIG)
    tree.revert()
    assert tree.read(CONTAINERD_CONFIG) == "version = 2\n# mine\n"
    assert not tree.path(TOOLKIT_CONFIG).exists()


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
    assert "config.toml.d/*.toml. Take a new one" in finding.blocked_reason
