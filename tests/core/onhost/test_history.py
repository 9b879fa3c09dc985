"""What the history holds after each way in which a run can end."""

import errno
import itertools
import json
import os
import shutil
import socket
import time
from importlib.metadata import version

import pytest

from gpunode.onhost.journal import history, journal, logbook
from gpunode.onhost.system import durable, system_log
from gpunode.onhost.system.tree import Tree as OnHostTree
from tests.support.history import HANDLER, applied, debug, failing, is_killed_at, killed, outcomes, runs_of
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG, Tree
from tests.support.reports import HOSTILE

DONE, REVERTED, REVERT = (
    ("apply", "done", "possible"),
    ("apply", "done", "reverted"),
    ("revert", "done", "is-revert"),
)


@pytest.fixture
def image(tree):
    return tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n").write(TOOLKIT_CONFIG, "")


def test_an_entry_says_who_changed_what_and_why(image, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "deploy")
    monkeypatch.setenv("GPUNODE_ACTOR", "on-call")
    run = applied(image, **HANDLER)
    (listed,) = runs_of(image)
    assert (listed.id, listed.version, listed.rules) == (run, version("gpunode"), ["runtime-not-registered"])
    assert (listed.who.user, listed.who.controller, listed.who.actor) == (
        "deploy",
        socket.gethostname(),
        "on-call",
    )
    assert (listed.files, listed.outcome, listed.revert) == ([CONTAINERD_CONFIG], "done", "possible")


def test_no_value_of_a_file_or_a_setting_is_kept(image):
    applied(image, **debug("hunter2"))
    (file,) = image.path(logbook.HISTORY).iterdir()
    assert "hunter2" not in file.read_text() and file.stat().st_mode & 0o777 == 0o600


def test_a_revert_is_an_entry_and_erases_none(image):
    first, second = applied(image, **debug(1)), applied(image, **debug(2))
    image.revert()
    assert outcomes(image) == [DONE, REVERTED, REVERT]
    image.revert()
    *_, one, other = runs_of(image)
    assert (one.undoes, other.undoes, other.files) == ([second], [first], [TOOLKIT_CONFIG])


def test_merged_runs_stay_and_are_all_reverted_by_all(image, monkeypatch):
    monkeypatch.setattr(history, "KEPT_RUNS", 2)
    ids = [applied(image, **debug(number)) for number in range(4)]
    assert [run.revert for run in runs_of(image)] == ["merged"] * 3 + ["possible"]
    image.revert(revert="all")
    assert outcomes(image) == [REVERTED] * 4 + [REVERT]
    assert sorted(runs_of(image)[-1].undoes) == sorted(ids)


def test_a_rolled_back_run_keeps_what_it_tried(image):
    with failing():
        assert image.apply(**HANDLER).outcome == "rolled-back"
    assert outcomes(image) == [("apply", "rolled-back", "nothing-left")]
    assert runs_of(image)[0].files == [CONTAINERD_CONFIG]


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("apply", [("apply", "finished-later", "with-later-run"), DONE]),
        ("apply revert", [("apply", "finished-later", "reverted"), REVERTED, REVERT]),
        ("revert", [("apply", "interrupted", "reverted"), REVERT]),
    ],
)
def test_an_interrupted_run_names_the_one_that_closed_it(image, then, expected):
    with killed():
        image.apply()
    assert outcomes(image) == [("apply", "interrupted", "possible")]
    for action in then.split():
        getattr(image, action)()
    assert outcomes(image) == expected
    assert runs_of(image)[0].closed_by == runs_of(image)[1].id


def test_an_interrupted_run_that_is_rolled_back_with_the_next(image):
    with killed():
        image.apply(**HANDLER)
    image.write(CONTAINERD_CONFIG, "version = 2\n")
    with failing():
        assert "the changes of an earlier, interrupted run" in image.apply().message
    assert outcomes(image) == [("apply", "rolled-back", "nothing-left")] * 2


def test_the_operations_of_one_run_are_one_entry(image):
    run = applied(image, **HANDLER)
    session = image.session(**debug(1))
    session.run_id = run
    with failing():
        session.apply(session.plan())
    assert outcomes(image) == [("apply", "partly-rolled-back", "possible")]
    assert runs_of(image)[0].files == [CONTAINERD_CONFIG, TOOLKIT_CONFIG]


def test_the_oldest_entries_go_but_a_run_that_can_be_reverted_is_still_listed(image, monkeypatch):
    monkeypatch.setattr(logbook, "KEPT_ENTRIES", 3)
    first = applied(image, **HANDLER)
    for number in range(5):
        with failing():
            image.apply(**debug(number))
    assert len(list(image.path(logbook.HISTORY).iterdir())) == 3
    assert len(json.loads(image.read(journal.STATE))["entries"]) == 1
    oldest, *rest = runs_of(image)
    assert (oldest.id, oldest.who, oldest.revert, len(rest)) == (first, None, "possible", 3)


def test_a_converged_plan_reads_no_history(image, monkeypatch):
    image.apply()
    monkeypatch.setattr(logbook, "file_names", lambda tree: pytest.fail("it was read"))
    image.requests = 0
    assert image.plan().is_empty and image.requests == 1


def test_an_entry_waits_in_the_journal_while_its_file_cannot_be_written(image, monkeypatch):
    write = durable.write_private

    def full(path, content):
        if logbook.HISTORY in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(durable, "write_private", full)
        applied(image, **debug(1))
        assert image.revert().status == "changed"
    assert outcomes(image) == [REVERTED, REVERT]
    applied(image, **debug(2))
    assert outcomes(image) == [REVERTED, REVERT, DONE]
    assert len(list(image.path(logbook.HISTORY).iterdir())) == 3


@pytest.mark.parametrize("action", ["apply", "revert"])
def test_after_a_kill_at_any_step_the_history_agrees_with_the_journal(tmp_path, monkeypatch, action):
    start = Tree(tmp_path / "start").program(RUNTIME).write(TOOLKIT_CONFIG, "")
    applied(start, **debug(1))
    seen = set()
    for step in itertools.count():
        tree = Tree(shutil.copytree(start.root, tmp_path / str(step)))
        session = tree.session(**debug(2))
        plan = session.plan() if action == "apply" else session.plan_revert()
        if not is_killed_at(step, lambda session=session, plan=plan: session.apply(plan), monkeypatch):
            break
        records = [run["open"] for run in json.loads(tree.read(journal.STATE))["runs"]]
        state = {(False,): None, (False, True): "interrupted"}.get(tuple(records), "done")
        assert [run.outcome for run in runs_of(tree)] == ["done", *filter(None, [state])], step
        seen.add(state)
    assert seen == {None, "interrupted", "done"}


def test_a_line_for_the_system_log_is_one_line_of_bounded_length():
    entry = {"id": "20270101-000000-abcdef", "kind": "apply", "outcome": "done", "undoes": [], "other": []}
    entry |= {"user": HOSTILE, "restarts": ["k3s.service"], "files": [f"/etc/{n}\n" for n in range(900)]}
    line = logbook.line_of(entry)
    assert line.isascii() and line.isprintable() and len(line) < 1000
    assert json.JSONDecoder().raw_decode(line.partition(" user=")[2])[0] == HOSTILE
    assert 'restarts="k3s.service"' in line and line.endswith(' more"')


@pytest.fixture
def log(tree, monkeypatch):
    """Makes the socket of a syslog daemon in the tree."""
    tree.path("/dev").mkdir()
    monkeypatch.chdir(tree.path("/dev"))
    monkeypatch.setattr(system_log, "SECONDS", 0.05)

    def listen(kind):
        server = socket.socket(socket.AF_UNIX, kind)
        server.bind("log")
        server.settimeout(0.05)
        return server

    return listen


def test_a_daemon_that_listens_on_a_stream_gets_the_line(tree, log):
    with log(socket.SOCK_STREAM) as server:
        server.listen()
        system_log.write(OnHostTree(str(tree.root)), "a line")
        with server.accept()[0] as connection:
            assert connection.recv(100) == b"<13>gpunode: a line\n"


def test_a_daemon_that_hangs_holds_nothing_up(tree, log):
    with log(socket.SOCK_DGRAM) as server, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other:
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            while True:
                other.sendto(b"x", os.path.abspath("log"))
        began = time.monotonic()
        system_log.write(OnHostTree(str(tree.root)), "a line")
        assert time.monotonic() - began < 5 and server.recv(100) == b"x"


def test_a_change_to_a_tree_writes_to_no_system_log(image, monkeypatch):
    monkeypatch.setattr(system_log, "write", lambda *_: pytest.fail("it did"))
    assert image.apply().applied and image.revert().applied
