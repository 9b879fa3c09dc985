"""A plain revert undoes only the latest run among its hosts."""

import json
import time

import pytest

from gpunode.errors import HostError, RefusalError
from gpunode.fleet.apply_job import ApplyJob
from gpunode.fleet.rollout import Rollout
from gpunode.onhost.change import transaction
from gpunode.onhost.change.restart_step import Restarts
from gpunode.onhost.journal import journal
from gpunode.onhost.journal.history import KEPT_RUNS
from gpunode.plan.revert import latest_run
from tests.support.hosts import RUNTIME, TOOLKIT_CONFIG, Tree
from tests.support.reports import shown

HOUR = 3600


class Skewed(Tree):
    """A host whose clock is `ahead` of the controller's."""

    ahead = 0

    def request(self, request):
        reply = super().request(request)
        if undo := reply.get("snapshot", {}).get("undo"):
            undo["clock"] += self.ahead
            for run in undo["runs"]:
                run["started"] += self.ahead
        return reply

    def rewrite_runs(self, change):
        state = json.loads(self.read(journal.STATE))
        for run in state["runs"]:
            change(run)
        self.write(journal.STATE, json.dumps(state))


@pytest.fixture
def hosts(tmp_path):
    return [Skewed(tmp_path / name).program(RUNTIME).write(TOOLKIT_CONFIG, "") for name in "abc"]


def debug(value):
    return {"toolkit_config": {"nvidia-container-cli.debug": f"/{value}"}}


def roll_out(hosts, value):
    sessions = [host.session(host.root.name, **debug(value)) for host in hosts]
    jobs = [ApplyJob(session, session.plan()) for session in sessions]
    rollout = Rollout([job.name for job in jobs], lambda do, wave: [*map(do, wave)], print, print)
    rollout.run([job for job in jobs if job.has_work])
    return [job.report for job in jobs]


def revert(hosts, unread=(), **settings):
    sessions = [host.session(host.root.name, **settings) for host in hosts]
    found = {session.name: session.last_runs() for session in sessions} | dict.fromkeys(
        unread, HostError("down")
    )
    for session in sessions:
        session.latest = latest_run.choose(found)
    return [session.apply(session.plan_revert()) for session in sessions]


def values(hosts):
    return [host.read(TOOLKIT_CONFIG).partition('"/')[2][:1] for host in hosts]


def as_the_last_release_wrote_it(host):
    host.rewrite_runs(lambda run: run.update(batch=f"{hash((host.root, run['number'])) % 2**64:032x}"))


def without_any_id(host):
    host.rewrite_runs(lambda run: run.pop("batch"))


def test_the_hosts_that_a_rollout_changes_share_its_id(hosts):
    (first,) = roll_out(hosts[:1], 1)
    untouched, second, third = roll_out(hosts, 1)
    assert untouched.run is None and first.run != second.run == third.run
    assert f"The run's id is {second.run}." in shown(second, view="result")
    assert f"This undoes run {second.run}." in hosts[1].revert().notices


@pytest.mark.parametrize("ahead", [0, HOUR, -HOUR])
def test_each_revert_undoes_one_run_whatever_the_clocks_say(hosts, ahead):
    hosts[0].ahead = ahead
    roll_out(hosts[:1], 1)
    roll_out(hosts, 1)
    roll_out(hosts[2:], 2)
    for left in (["1", "1", "1"], ["1", "", ""], ["", "", ""]):
        revert(hosts)
        assert values(hosts) == left


def test_a_host_that_is_left_alone_says_why(hosts):
    (first,), (_, second) = roll_out(hosts[:1], 1), roll_out(hosts[:2], 1)
    kept, _, never = revert(hosts)
    assert kept.status == "skipped" and first.run in kept.message and second.run in kept.message
    assert "no change here" in never.message


def test_the_order_in_a_journal_counts_before_a_controllers_clock(hosts):
    roll_out(hosts[:2], 1)
    for host in hosts[:2]:
        host.rewrite_runs(lambda run: run.update(batch="20990101-000000-abcdef"))
    roll_out(hosts[1:2], 2)
    revert(hosts)
    assert values(hosts) == ["1", "1", ""]


@pytest.mark.parametrize("ahead", [0, HOUR, -HOUR])
@pytest.mark.parametrize("age", [as_the_last_release_wrote_it, without_any_id])
def test_of_runs_with_no_id_only_the_newest_is_undone(hosts, age, ahead):
    hosts[0].ahead = ahead
    for place, host in enumerate(hosts):
        roll_out([host], 1)
        age(host)
        host.rewrite_runs(lambda run, place=place: run.update(started=time.time() - 900 + 300 * place))
    assert "gpu_revert=each" in revert(hosts)[0].message
    assert values(hosts) == ["1", "1", ""]
    revert(hosts, revert="each")
    assert values(hosts) == ["", "", ""]


def test_a_run_with_no_id_from_before_a_clock_was_set_back_stops_the_revert(hosts):
    roll_out(hosts[:2], 1)
    without_any_id(hosts[0])
    hosts[0].rewrite_runs(lambda run: run.update(started=time.time() + HOUR))
    with pytest.raises(RefusalError, match="clock has been set back"):
        revert(hosts)
    assert revert(hosts[:1])[0].status == "changed"


def test_a_host_that_cannot_be_read_may_hold_the_latest_run(hosts):
    roll_out(hosts[:1], 1)
    with pytest.raises(RefusalError, match=r"may be on gone, which could not be read.*--limit"):
        revert(hosts, unread=["gone"])
    assert values(hosts) == ["1", "", ""]
    assert revert(hosts, unread=["gone"], revert="all")[0].status == "changed"


def test_a_revert_that_was_killed_is_finished_with_the_hosts_that_it_did_not_reach(hosts, monkeypatch):
    roll_out(hosts, 1)
    roll_out(hosts[:2], 2)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(transaction._Transaction, "_finish", lambda *_: exit())
        revert(hosts)
    assert [report.status for report in revert(hosts)] == ["changed", "changed", "skipped"]
    assert values(hosts) == ["1", "1", "1"]


def test_the_operations_of_one_deploy_are_undone_together(hosts):
    host = hosts[0]
    roll_out([host], 1)
    for value in (2, 3):
        session = host.session(**debug(value))
        session.run_id = "20270101-000000-abcdef"
        session.apply(session.plan())
    host.revert()
    assert values([host]) == ["1"]


def test_runs_that_the_journal_has_merged_are_undone_only_all_together(hosts):
    host = hosts[0]
    for value in range(KEPT_RUNS + 2):
        host.apply(**debug(value))
    for _ in range(KEPT_RUNS - 1):
        host.revert()
    with pytest.raises(RefusalError, match="oldest 3 runs as one record"):
        host.revert()
    host.revert(revert="all")
    assert values([host]) == [""]


def test_after_a_rollout_that_was_rolled_back_the_good_run_before_it_stays(hosts, monkeypatch):
    (good,) = roll_out(hosts[:1], 1)
    with monkeypatch.context() as patch:
        patch.setattr(Restarts, "apply", lambda *_: 1 / 0)
        assert roll_out(hosts[:2], 1)[1].outcome == "rolled-back"
    with pytest.raises(RefusalError, match=f"was rolled back.* The run before it is run {good.run}"):
        revert(hosts)
    assert values(hosts) == ["1", "", ""]
    revert(hosts[:1])
    assert values(hosts) == ["", "", ""]
