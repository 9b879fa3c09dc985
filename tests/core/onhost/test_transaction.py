"""The real transaction, on a tree of files."""

import json
import os
import time

import pytest

from gpunode.errors import HostError
from gpunode.onhost.journal import journal
from gpunode.onhost.system.tree import Tree
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG, V2

SECRET = f'version = 2\n# caf\xe9\n[{V2}.registry.configs."r".auth]\npassword = "hunter2"\n'.encode("latin-1")


@pytest.fixture
def image(tree):
    return tree.program(RUNTIME).write(CONTAINERD_CONFIG, SECRET, 0o640)


def test_bytes_mode_and_secrets_survive_and_a_second_run_changes_nothing(image):
    report = image.apply()
    assert report.status == "changed"
    assert "hunter2" not in report.model_dump_json()
    assert image.path(CONTAINERD_CONFIG).read_bytes().startswith(SECRET)
    assert image.path(CONTAINERD_CONFIG).stat().st_mode & 0o777 == 0o640
    before = image.files()
    assert image.apply().status == "healthy"
    assert image.files() == before


def test_the_old_file_is_kept_where_only_its_owner_can_read_it(image):
    image.apply()
    assert image.path(journal.DIRECTORY).stat().st_mode & 0o777 == 0o700
    (backup,) = image.path(journal.BACKUPS).iterdir()
    assert (backup.read_bytes(), backup.stat().st_mode & 0o777) == (SECRET, 0o600)


def test_a_file_that_changed_after_the_plan_is_refused(image):
    session = image.session()
    plan = session.plan()
    image.write(CONTAINERD_CONFIG, "version = 2\n")
    assert "has changed since the plan was made" in session.apply(plan).message
    assert image.read(CONTAINERD_CONFIG) == "version = 2\n"
    assert not image.path(TOOLKIT_CONFIG).exists()


def test_a_failure_half_way_puts_everything_back(image, monkeypatch):
    rename = os.rename

    def full_disk(source, destination):
        if destination.endswith(TOOLKIT_CONFIG):
            assert b"nvidia" in image.path(CONTAINERD_CONFIG).read_bytes()
            raise OSError(28, "No space left on device")
        rename(source, destination)

    monkeypatch.setattr(os, "rename", full_disk)
    report = image.apply()
    assert report.status == "failed"
    assert "No space left" in report.message and "rolled back" in report.message
    assert [path.name for path in image.path("/etc").rglob("*")] == ["containerd", "config.toml"]
    assert image.path(CONTAINERD_CONFIG).read_bytes() == SECRET
    assert "apply-interrupted" not in image.rules()


def test_one_run_at_a_time(image):
    with journal.locked(Tree(str(image.root))):
        assert "Another gpunode run" in image.apply().message
    assert image.apply().status == "changed"


@pytest.mark.parametrize("target", ["{outside}", "../../../../../../../../..{outside}"])
def test_a_link_survives_and_never_leads_out_of_the_tree(image, tmp_path, target):
    outside = tmp_path / "outside.toml"
    outside.write_text("version = 2\n")
    image.write(str(outside), "version = 2\n").path(CONTAINERD_CONFIG).unlink()
    image.path(CONTAINERD_CONFIG).symlink_to(target.format(outside=outside))
    image.apply()
    assert outside.read_text() == "version = 2\n"
    assert RUNTIME in image.read(str(outside))
    assert image.path(CONTAINERD_CONFIG).is_symlink()


def test_an_unreadable_file_is_not_taken_for_an_absent_one(image):
    image.path(TOOLKIT_CONFIG).mkdir(parents=True)
    assert image.report().status == "failed"
    assert TOOLKIT_CONFIG not in image.plan().files


def test_a_journal_from_a_newer_release_is_not_touched(image):
    image.write(journal.STATE, json.dumps({"format": 2}))
    with pytest.raises(Exception, match="a newer gpunode wrote"):
        image.plan()


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": "1"}', "[" * 100_000])
def test_a_damaged_journal_is_named(image, text):
    image.write(journal.STATE, text)
    with pytest.raises(HostError, match=r"journal\.json cannot be read"):
        image.plan()


def test_a_plan_is_stale_once_a_file_that_it_only_read_has_changed(image):
    image.write(CONTAINERD_CONFIG, 'version = 2\nimports = ["conf.d/*.toml"]\n')
    image.write("/etc/containerd/conf.d/a.toml", "")
    session = image.session()
    plan = session.plan()
    time.sleep(0.02)  # File times are coarser than the clock.
    image.write("/etc/containerd/conf.d/z.toml", f"[{V2}]\nsandbox_image = 'wins over the root file'\n")
    report = session.apply(plan)
    assert (report.outcome, "nvidia" in image.read(CONTAINERD_CONFIG)) == ("refused", False)
    assert "/etc/containerd/conf.d has changed since the plan was made" in report.message


def test_a_plan_is_stale_after_another_run(image):
    session = image.session(only="toolkit-config-missing")
    plan = session.plan()
    image.apply(only="runtime-not-registered")
    assert "Another run has changed this host" in session.apply(plan).message


def test_no_file_of_ours_is_ever_where_an_import_would_load_it(image, monkeypatch):
    image.write(CONTAINERD_CONFIG, 'version = 2\nimports = ["conf.d/*"]\n')
    image.write("/etc/containerd/conf.d/cri", f"[{V2}]\nsandbox_image = 'pause'\n")
    seen, rename = set(), os.rename

    def look(*paths):
        seen.update(os.listdir(image.path("/etc/containerd/conf.d")))
        rename(*paths)

    monkeypatch.setattr(os, "rename", look)
    image.apply()
    assert RUNTIME in image.read("/etc/containerd/conf.d/cri")
    assert seen == {"cri"}


def test_extended_attributes_survive_a_change_and_its_revert(image):
    """SELinux keeps a label in one of these."""
    os.setxattr(image.path(CONTAINERD_CONFIG), "user.label", b"container_config_t")
    for step in (image.apply, image.revert):
        assert step().status == "changed"
        assert os.getxattr(image.path(CONTAINERD_CONFIG), "user.label") == b"container_config_t"


def interrupted(restarts):
    return {"unfinished": {"number": 1, "started": 0, "is_revert": False, "files": [], "restarts": restarts}}


def test_nothing_is_built_on_a_run_that_cannot_be_finished(host):
    host.k3s().runs(nvidia=RUNTIME).state["journal"] = interrupted({"k3s.service": "first"})
    plan = host.plan(device_list_strategy="volume-mounts", skip="apply-interrupted")
    assert plan.is_empty
    assert "interrupted run is finished or reverted" in plan.findings[0].blocked_reason


@pytest.mark.parametrize(("invocation", "restarts"), [("first", ["k3s.service"]), ("an older one", [])])
def test_an_interrupted_runs_restart_is_owed_until_the_service_restarts(host, invocation, restarts):
    host.k3s().runs(nvidia=RUNTIME).state["journal"] = interrupted({"k3s.service": invocation})
    plan = host.plan()
    assert (list(plan.restarts), plan.changes.runs.closes_interrupted) == (restarts, True)
