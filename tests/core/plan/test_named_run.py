"""A revert of the run with a given id."""

import pytest

from gpunode.cli.output import Printer
from gpunode.errors import HostError, RefusalError
from gpunode.fleet.planners import for_revert
from gpunode.fleet.pool import Pool
from gpunode.fleet.runner import Runner, Target
from gpunode.onhost.journal import history, journal, overlap
from tests.support.history import HANDLER, applied, debug, failing, killed, runs_of
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG, V2, Tree

UNKNOWN = "20270101-000000-abcdef"


def prepared(tree):
    return tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n").write(TOOLKIT_CONFIG, "")


@pytest.fixture
def image(tree):
    return prepared(tree)


def test_the_latest_id_is_a_plain_revert(image):
    applied(image, **HANDLER)
    run = applied(image, **debug(1))
    assert image.session(revert=run).plan_revert().changes == image.session().plan_revert().changes


@pytest.mark.parametrize("rest", [["all"], ["last", "last"]])
def test_a_run_in_the_middle_goes_alone_and_the_others_can_follow(image, rest):
    original = image.contents()
    applied(image, **debug(1))
    middle = applied(image, **HANDLER)
    applied(image, **debug(2))
    assert [change.path for change in image.revert(revert=middle).changes] == [CONTAINERD_CONFIG]
    assert image.read(CONTAINERD_CONFIG) == "version = 2\n" and '"/2"' in image.read(TOOLKIT_CONFIG)
    for which in rest:
        assert image.revert(revert=which).status == "changed"
    assert image.contents() == original and not list(image.path(journal.BACKUPS).iterdir())


def test_later_runs_on_the_same_file_are_named_in_an_order_that_works(image):
    original = image.read(TOOLKIT_CONFIG)
    first, second = applied(image, **debug(1)), applied(image, **debug(2))
    applied(image, **HANDLER)
    third, before = applied(image, **debug(3)), image.files()
    with pytest.raises(RefusalError, match=f"First revert {third}, {second}, starting with"):
        image.revert(revert=first)
    assert image.files() == before
    for run in (third, second, first):
        image.revert(revert=run)
    assert image.read(TOOLKIT_CONFIG) == original and RUNTIME in image.read(CONTAINERD_CONFIG)


def test_a_later_run_on_another_file_of_the_same_engine_may_rely_on_it(tree):
    drop_in = "/etc/containerd/conf.d/cri.toml"
    prepared(tree).write(CONTAINERD_CONFIG, 'version = 2\nimports = ["conf.d/*.toml"]\n')
    first = applied(tree, **HANDLER)
    later = applied(tree.write(drop_in, f"version = 2\n[{V2}]\nsandbox_image = 'pause'\n"), **HANDLER)
    assert [run.files for run in runs_of(tree)] == [[CONTAINERD_CONFIG], [drop_in]]
    with pytest.raises(RefusalError, match=f"First revert {later}"):
        tree.revert(revert=first)


def record(number, **changes):
    lists = {key: [] for key in ("files", "devices", "settings", "modules", "restarts", "starts", "stops")}
    run = {"number": number, "batch": f"20270101-00000{number}-abcdef", "open": False, "reverts": []}
    return run | lists | changes


def file(path, after="sha256:0", new_folders=()):
    return {"path": path, "named": path, "after": [after], "new_folders": list(new_folders)}


UNIT = "/etc/systemd/system/a.service"


@pytest.mark.parametrize(
    ("earlier", "later", "is_in_the_way"),
    [
        ({"restarts": [{"unit": "k3s.service"}]}, {"restarts": [{"unit": "k3s.service"}]}, True),
        ({"restarts": [{"unit": "k3s.service"}]}, {"restarts": [{"unit": "docker.service"}]}, False),
        ({"files": [file(UNIT)]}, {"starts": ["a.service"]}, True),
        ({"files": [file(UNIT)]}, {"starts": ["b.service"]}, False),
        ({"files": [file("/a")]}, {"files": [file("/b", "link:/a")]}, True),
        ({"devices": [{"path": "/dev/nvidia0"}]}, {"devices": [{"path": "/dev/char/195:0"}]}, True),
        ({"modules": [{"name": "nvidia"}]}, {"starts": ["nvidia-fabricmanager.service"]}, True),
        ({"settings": [{"path": "/proc/sys/a"}]}, {"settings": [{"path": "/proc/sys/a"}]}, True),
        ({"settings": [{"path": "/proc/sys/a"}]}, {"settings": [{"path": "/proc/sys/b"}]}, False),
    ],
)
def test_what_counts_as_the_same_thing(earlier, later, is_in_the_way):
    runs = [record(1, **earlier), record(2, **later)]
    assert overlap.standing(runs, runs[0]["batch"])["related"] == [runs[1]["batch"]] * is_in_the_way


def test_a_later_file_takes_over_the_directories_that_it_lies_in():
    first = record(1, files=[file("/a/b/c/one", new_folders=["/a/b/c", "/a/b", "/a"])])
    (left,) = history.without([first, record(2, files=[file("/a/b/two")])], [first])
    assert left["files"][0]["new_folders"] == ["/a/b", "/a"]


def test_an_id_with_nothing_left_to_undo_is_skipped(image):
    run = applied(image, **HANDLER)
    image.revert(revert=run)
    with failing():
        image.apply(**debug(1))
    applied(image, **debug(2))
    before, (_, revert, failed, _) = image.files(), runs_of(image)
    assert image.revert(revert=run).message == f"Run {run} was already reverted by run {revert.id}."
    assert "was rolled back" in image.revert(revert=failed.id).message
    for bad, words in ((revert.id, "is itself a revert"), (UNKNOWN, "None of these hosts has a run")):
        with pytest.raises(RefusalError, match=words):
            image.revert(revert=bad)
    assert image.files() == before


def test_a_merged_run_is_refused(image, monkeypatch):
    monkeypatch.setattr(history, "KEPT_RUNS", 2)
    for run in [applied(image, **debug(number)) for number in range(3)][:2]:
        with pytest.raises(RefusalError, match="keeps as one record"):
            image.revert(revert=run)


def test_an_interrupted_run_comes_first_and_then_goes_with_the_one_that_finished_it(image):
    first = applied(image, **HANDLER)
    with killed():
        image.apply(**debug(1))
    interrupted = runs_of(image)[-1].id
    with pytest.raises(RefusalError, match=f"while run {interrupted} is unfinished"):
        image.revert(revert=first)
    assert list(image.session(revert=interrupted).plan_revert().files) == [TOOLKIT_CONFIG]
    finishing = applied(image, **debug(1))
    with pytest.raises(RefusalError, match=f"together with `gpunode revert --run {finishing}`"):
        image.revert(revert=interrupted)


@pytest.mark.parametrize("by_id", [True, False])
def test_a_killed_revert_of_an_older_run_is_finished_and_spares_the_later(image, by_id):
    first = applied(image, **HANDLER)
    applied(image, **debug(1))
    with killed():
        image.revert(revert=first)
    assert image.revert(revert=first if by_id else "last").status == "changed"
    assert image.read(CONTAINERD_CONFIG) == "version = 2\n" and '"/1"' in image.read(TOOLKIT_CONFIG)
    assert [(run.outcome, run.revert) for run in runs_of(image)[:3]] == [
        ("done", "reverted"),
        ("done", "possible"),
        ("finished-later", "is-revert"),
    ]


@pytest.fixture
def fleet(tmp_path):
    return {name: prepared(Tree(tmp_path / name)) for name in "abc"}


def planned(fleet, run, **others):
    targets = {name: Target(tree.session(name, revert=run)) for name, tree in fleet.items()}
    runner = Runner(targets | others, Pool(), Printer("revert", as_json=False))
    latest = runner.latest_run()
    return runner.reports(lambda session: for_revert(latest, session).report)


def test_hosts_that_the_run_did_not_change_are_skipped(fleet):
    run = applied(fleet["b"], applied(fleet["a"], **debug(1)), **debug(1))
    applied(fleet["c"], **debug(1))
    reports = planned(fleet, run)
    assert [report.status for report in reports] == ["pending", "pending", "skipped"]
    assert reports[2].message == f"Run {run} did not change this host."
    assert {report.status for report in planned(fleet, UNKNOWN)} == {"failed"}


def test_one_host_that_cannot_undo_it_stops_all(fleet):
    run = applied(fleet["b"], applied(fleet["a"], **debug(1)), **debug(1))
    assert "may have changed gone" in planned(fleet, run, gone=Target(HostError("unreachable")))[0].message
    later = applied(fleet["b"], **debug(2))
    for report in planned(fleet, run):
        assert report.status == "failed" and "On b: " in report.message and later in report.message


def test_hosts_may_not_name_different_runs(fleet):
    run = applied(fleet["a"], **debug(1))
    other = Target(fleet.pop("c").session("c"))
    assert all("the same value on all hosts" in report.message for report in planned(fleet, run, c=other)[:2])
