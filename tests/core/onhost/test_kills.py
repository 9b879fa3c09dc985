"""A transaction on a tree of files, ended without warning before each of its system calls."""

import itertools
import os
import shutil

import pytest

from tests.support.extended import extended
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, Tree

CALLS = ("open", "mkdir", "chmod", "fsync", "link", "rename", "unlink", "rmdir")
SETTINGS = {"device_list_strategy": "volume-mounts"}


class Killed(BaseException):
    """Like SIGKILL, it runs no handler of ours."""


def is_killed_at(step, action, monkeypatch):
    counter = itertools.count()

    def counted(call):
        def counting(*arguments, **options):
            if next(counter) == step:
                raise Killed
            return call(*arguments, **options)

        return counting

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        for name in CALLS:
            patch.setattr(os, name, counted(getattr(os, name)))
        try:
            action()
        except Killed:
            return True
    return False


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
