"""A transaction on a tree of files, ended without warning before each of its system calls."""

import itertools
import shutil

import pytest

from tests.support.extended import extended
from tests.support.history import is_killed_at
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, Tree

SETTINGS = {"device_list_strategy": "volume-mounts"}


@pytest.mark.parametrize(
    ("killed", "next_run"),
    [("apply", "apply"), ("apply", "revert"), extended("revert", "apply"), extended("revert", "revert")],
)
def test_the_next_run_ends_in_the_new_state_or_the_old(tmp_path, monkeypatch, killed, next_run):
    def new_tree():
        shutil.rmtree(tmp_path / "tree", ignore_errors=True)
        return Tree(tmp_path / "tree").program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n", 0o640)

    tree = new_tree()
    old = tree.contents()
    tree.apply(**SETTINGS)
    new = tree.contents()
    for step in itertools.count():
        tree = new_tree()
        if killed == "revert":
            tree.apply(**SETTINGS)
        if not is_killed_at(step, lambda tree=tree: getattr(tree, killed)(**SETTINGS), monkeypatch):
            break
        left = {path: state for path, state in tree.contents().items() if ".gpunode-" not in path.name}
        assert all(state in (old.get(path), new.get(path)) for path, state in left.items()), step
        if tree.contents() not in (old, new):
            assert "apply-interrupted" in tree.rules(), step
        assert not getattr(tree, next_run)(**SETTINGS).is_bad, step
        assert tree.contents() == (new if next_run == "apply" else old), step
        tree.revert(revert="all")
        assert tree.contents() == old, step
    assert step > 20
