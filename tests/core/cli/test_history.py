"""`gpunode history`, and `gpunode revert --run`."""

import json

import pytest

from gpunode.onhost.journal import journal, logbook
from gpunode.report import build
from gpunode.report.history import listed
from gpunode.report.render.history import lines
from gpunode.report.style import Style
from tests.support.history import HANDLER, applied, debug
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG
from tests.support.reports import HOSTILE, command_line

FIRST_FILE = logbook.HISTORY + "/00000001.json"


@pytest.fixture
def gpunode(capsys, monkeypatch, tree):
    tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n").write(TOOLKIT_CONFIG, "")
    invoke = command_line(capsys, monkeypatch)
    return lambda *words: invoke(*words, "--root", tree.root)


def test_a_host_with_no_runs_says_so_and_stays_untouched(gpunode, tree):
    status, out, _ = gpunode("history")
    assert status == 0 and f"No run is on record for {tree.root}." in out
    assert not tree.path(journal.DIRECTORY).exists()


def test_the_id_that_history_shows_reverts_that_run(gpunode, tree):
    applied(tree, **HANDLER)
    applied(tree, **debug(1))
    first, _ = json.loads(gpunode("history", "--json")[1])["runs"]
    before = tree.files()
    status, out, _ = gpunode("revert", "--run", first["id"], "--dry")
    assert (status, tree.files()) == (2, before) and f"This undoes run {first['id']}." in out
    assert gpunode("revert", "--run", f" {first['id'].upper()}.", "-y")[0] == 0
    out = gpunode("history")[1]
    assert out.startswith("1 host: 3 runs, oldest first.") and f"undoes: {first['id']}" in out
    assert out.count("done. Reverted by ") == out.count("done. Can be reverted.") == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--run", "all"], "give a run id such as"),
        (["--run", ""], "give a run id such as"),
        (["--run", "20270101-000000-abcdef", "--all"], "cannot combine them"),
        (["--run", "20270101-000000-abcdef"], "None of these hosts has a run"),
    ],
)
def test_a_bad_id_reverts_nothing(gpunode, tree, words, cause):
    applied(tree, **HANDLER)
    before = tree.files()
    status, out, errors = gpunode("revert", "-y", *words)
    assert (status, tree.files()) == (1, before) and cause in out + errors


@pytest.mark.parametrize("text", ["", "[]", '{"id": 1}', "[" * 100_000, "\udcff"])
def test_a_damaged_entry_is_named_and_stops_neither_the_listing_nor_a_change(gpunode, tree, text):
    ids = [applied(tree, **debug(number)) for number in range(2)]
    tree.write(FIRST_FILE, text.encode(errors="surrogateescape"))
    ids.append(applied(tree, **HANDLER))
    status, out, _ = gpunode("history")
    assert status == 1 and f"{FIRST_FILE} cannot be read" in out and all(run in out for run in ids)


def test_an_entry_of_an_unknown_kind_is_not_guessed_at(gpunode, tree):
    for number in range(2):
        applied(tree, **debug(number))
    tree.write(FIRST_FILE, tree.read(FIRST_FILE).replace('"apply"', '"novel"'))
    status, out, _ = gpunode("history")
    assert (
        status == 1 and f"{FIRST_FILE} cannot be read (this version of gpunode does not know the kind" in out
    )


def test_a_damaged_journal_is_named(gpunode, tree):
    tree.write(journal.STATE, "{")
    status, out, _ = gpunode("history", "--json")
    assert status == 1 and "journal.json cannot be read" in json.loads(out)["hosts"][0]["message"]


def test_a_name_cannot_forge_a_line_or_drive_the_terminal(gpunode, tree, monkeypatch):
    monkeypatch.setenv("GPUNODE_ACTOR", HOSTILE[-30:])
    applied(tree, **HANDLER)
    out = gpunode("history")[1]
    assert all(line.isprintable() for line in out.split("\n")) and r"\n}#, version" in out
    assert json.loads(gpunode("history", "--json")[1])["runs"][0]["who"]["actor"] == HOSTILE[-30:]


def test_a_run_on_a_fleet_is_shown_once_with_its_kind_nodes(gpunode, tree):
    run = applied(tree, **HANDLER)
    (own,) = tree.session().reader.histories()
    hosts = [
        listed(f"gpu-{number:02}", [own, own.model_copy(update={"node": "worker"})]) for number in range(40)
    ]
    reports = [*(report for report, _ in hosts), build.failed("gone", "unreachable: no route")]
    text = [line for line, _ in lines(reports, [run for _, (run,) in hosts], Style())]
    assert text[0] == "41 hosts: 1 run. 1 host could not be read in full." and text[2].startswith(run)
    assert text[3:9] == [
        "  gpu-[00-39] (40 hosts): done. Can be reverted.",
        "    rules: runtime-not-registered",
        f"    files: {CONTAINERD_CONFIG}, worker:{CONTAINERD_CONFIG}",
        "",
        "gone",
        "  failed: unreachable: no route",
    ]
