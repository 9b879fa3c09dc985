"""What a power cut could lose. The journal may be on another file system than any file that it records."""

import os

import pytest

from gpunode.onhost.change import put_file
from gpunode.onhost.journal import journal
from gpunode.onhost.system import tree as host_tree
from tests.support.history import failing
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, Tree

SETTINGS = {"device_list_strategy": "volume-mounts"}  # It needs a new file in a new directory.


class Disk:
    """Follows the directories that changed since their last fsync, and the files that had one."""

    def __init__(self, monkeypatch):
        self.unsynced, self._synced, self.saves = set(), set(), 0
        for name in ("mkdir", "rmdir", "unlink", "link", "rename", "fsync"):
            monkeypatch.setattr(os, name, self._followed(name, getattr(os, name)))

    def _followed(self, name, call):
        def followed(*arguments, **options):
            call(*arguments, **options)
            if name == "fsync":
                path = os.readlink(f"/proc/self/fd/{arguments[0]}")
                self._synced.add(path)
                self.unsynced.discard(path)
                return
            paths = [os.fspath(one) for one in arguments if not isinstance(one, int)]
            if name == "rename":
                self._check_rename(*paths)
            if name == "rmdir":
                self.unsynced.discard(paths[0])
            self.unsynced.update(map(os.path.dirname, paths[1:] if name == "link" else paths))

        return followed

    def _check_rename(self, source, target):
        assert source in self._synced or not source.endswith("-staged")
        self._synced.discard(source)
        if target.endswith(journal.STATE):
            self.saves += 1
            assert not self.unsynced


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "tree").program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n")


def test_an_apply_and_a_revert_are_on_the_disk_before_the_journal_says_so(tree, monkeypatch):
    disk = Disk(monkeypatch)
    assert tree.apply(**SETTINGS).applied and not disk.unsynced
    assert tree.revert().applied and not disk.unsynced
    assert disk.saves == 4


def test_so_is_a_rollback(tree, monkeypatch):
    disk = Disk(monkeypatch)
    with failing():
        assert tree.apply(**SETTINGS).outcome == "rolled-back"
    assert (disk.unsynced, disk.saves) == (set(), 2)


def test_a_file_that_a_bootstrap_moves_aside_is_in_its_new_place(tree, monkeypatch):
    disk = Disk(monkeypatch)
    request = {"verb": "move", "lock": "", "path": CONTAINERD_CONFIG, "to": "/var/lib/aside/config.toml"}
    put_file.answer(host_tree.Tree(str(tree.root)), request)
    assert tree.read("/var/lib/aside/config.toml") == "version = 2\n" and not disk.unsynced
