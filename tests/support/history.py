"""Runs with known changes on a tree of files, the ways to cut them short, and the history that they leave."""

import contextlib
import itertools
import os

import pytest

from gpunode.onhost.change import transaction
from gpunode.onhost.change.restart_step import Restarts
from gpunode.report.history import listed

CALLS = ("open", "mkdir", "chmod", "fsync", "link", "rename", "unlink", "rmdir")
HANDLER = {"only": "runtime-not-registered"}


def debug(value):
    """The settings of a run that changes only the toolkit's file."""
    return {"skip": "runtime-not-registered", "toolkit_config": {"nvidia-container-cli.debug": f"/{value}"}}


def runs_of(tree):
    report, runs = listed("host", tree.session().reader.histories())
    assert report.status == "listed", report.message
    return runs


def outcomes(tree):
    return [(run.kind, run.outcome, run.revert) for run in runs_of(tree)]


def applied(tree, run=None, **settings):
    """Return the id of a new run."""
    session = tree.session(**settings)
    session.run_id = run or session.run_id
    assert session.apply(session.plan()).applied
    return session.run_id


@contextlib.contextmanager
def killed():
    """The transaction dies once its changes are made."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(transaction._Transaction, "_finish", lambda *_: exit())
        yield


@contextlib.contextmanager
def failing():
    """The transaction fails once its files are in place."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Restarts, "apply", lambda *_: 1 / 0)
        yield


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
