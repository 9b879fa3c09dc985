"""Waves, on made-up hosts whose applies end as each test says."""

import pytest

from gpunode.errors import HostError, RefusalError
from gpunode.fleet.apply_job import ApplyJob
from gpunode.fleet.rollout import Rollout
from gpunode.fleet.session import settings_from
from gpunode.report import build
from gpunode.report.render.change_lines import signature
from tests.support.hosts import Host
from tests.support.reports import finding, report


class FakeSession:
    node_cache = None

    def __init__(self, name, plan, settings):
        self.name, self.own_plan, self.settings = name, plan, settings
        self.result = {"status": "changed", "applied": True}
        self.reachable, self.is_stale = True, False
        self.side_effect = lambda: None
        self.looks, self.later = 0, build.planned(name, plan)

    def glance(self):
        if not self.reachable:
            raise HostError("no route")
        return self.own_plan

    def verify(self):
        self.looks += 1
        self.glance()
        return self.later

    def renew(self, plan):
        if self.is_stale:
            raise RefusalError("it has changed")
        return self.glance()

    def apply(self, plan, blocker):
        self.side_effect()
        return build.planned(self.name, plan).model_copy(update=self.result)


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    def host(name):
        return Host(tmp_path_factory.mktemp(name))

    failing, down, down_server = host("f").containerd(), host("d").containerd(), host("x")
    failing.driver["nvml"] = {"error": {"code": 18, "text": "version mismatch"}}
    down.live = down_server.live = {"error": "Connection refused"}
    return {
        "w": host("w").containerd().plan(),
        "v": host("v").containerd().plan(default_runtime=True),  # Another change than that of "w".
        "s": host("s").k3s(command="server --cluster-init").plan(),
        "k": host("k").containerd().write("/etc/kubernetes/manifests/kube-apiserver.yaml", "").plan(),
        "o": host("o").k3s().plan(),  # The only server of its cluster.
        "f": failing.plan(),
        "d": down.plan(),
        "x": down_server.k3s(command="server --cluster-init").plan(device_list_strategy="volume-mounts"),
        "c": host("c").plan(),  # Has no changes.
    }


@pytest.fixture
def fleet(plans):
    class Fleet:
        """Each letter of `kinds` is a host with that plan; "-" is an unreachable one."""

        def __init__(self, kinds, **settings):
            chosen = settings_from({f"gpu_{key}": value for key, value in settings.items()})
            names = [f"{kind}{number}" for number, kind in enumerate(kinds)]
            self.waves = []
            self.rollout = Rollout(names, self.run_all, lambda text: None, lambda job: None)
            self.jobs = {}
            for name in names:
                if name[0] == "-":
                    self.rollout.control_plane.add(name, "", None)
                else:
                    self.jobs[name] = ApplyJob(FakeSession(name, plans[name[0]], chosen), plans[name[0]])
                    self.rollout.control_plane.register(name, plans[name[0]], self.jobs[name].session.glance)

        def run_all(self, do, jobs):
            self.waves.append(" ".join(job.name for job in jobs))
            for job in jobs:
                do(job)

        def ends(self, name, **result):
            self.jobs[name].session.result = result
            return self

        def run(self):
            self.rollout.run([job for job in reversed(self.jobs.values()) if not job.plan.is_empty])
            return self.waves

        def with_status(self, status):
            return [name for name, job in self.jobs.items() if job.report.status == status]

    return Fleet


@pytest.mark.parametrize(
    ("kinds", "settings", "sizes"),
    [
        ("w" * 3, {}, [1, 1, 1]),
        ("w" * 30, {}, [1, 2, *[3] * 9]),
        ("w" * 45 + "c" * 55, {}, [1, 2, 4, 8, 10, 10, 10]),
        ("w" * 7, {"wave_size": 3}, [3, 3, 1]),
        ("w" * 10, {"wave_size": "45%"}, [4, 4, 2]),
        ("w" * 2, {"wave_size": "1%"}, [1, 1]),
    ],
)
def test_wave_sizes(fleet, kinds, settings, sizes):
    waves = fleet(kinds, **settings).run()
    assert [len(wave.split()) for wave in waves] == sizes
    assert " ".join(waves).split() == [f"w{number}" for number in range(kinds.count("w"))]


@pytest.mark.parametrize(
    "result",
    [
        {"status": "failed", "outcome": "rolled-back"},
        {"status": "failed", "outcome": "unknown"},
        {"status": "failed", "outcome": "refused"},
        {"status": "errors", "applied": True},
    ],
)
def test_a_failure_ends_the_rollout_after_its_wave(fleet, result):
    hosts = fleet("wwwwww", wave_size=2).ends("w2", **result)
    assert hosts.run() == ["w0 w1", "w2 w3"]
    assert hosts.with_status("not-attempted") == ["w4", "w5"]
    assert hosts.jobs["w5"].report.message == "w2 failed in wave 2."


def test_hosts_that_were_failing_or_unreachable_hold_nobody_up(fleet):
    hosts = (
        fleet("f-dw")
        .ends("f0", status="errors", applied=True, was_foreseen=True)
        .ends("d2", status="failed", outcome="rolled-back")
    )
    assert hosts.run() == ["f0", "d2", "w3"]


@pytest.mark.parametrize(
    "result", [{"status": "failed", "outcome": "rolled-back"}, {"status": "errors", "applied": True}]
)
def test_a_failing_host_that_the_change_made_worse_stops_the_rollout(fleet, result):
    assert fleet("fw").ends("f0", **result).run() == ["f0"]


def test_a_host_that_is_lost_or_changed_before_its_turn_is_left_alone(fleet):
    hosts = fleet("www")
    hosts.jobs["w0"].session.reachable, hosts.jobs["w1"].session.is_stale = False, True
    hosts.run()
    assert [job.report.outcome for job in hosts.jobs.values()] == ["refused", "refused", None]
    assert hosts.with_status("changed") == ["w2"]


def test_a_canary_whose_checks_fail_anyway_proves_nothing(fleet):
    hosts = fleet("f" + "w" * 29).ends("f0", status="errors", applied=True, was_foreseen=True)
    assert hosts.run()[:3] == ["f0", "w1", "w2 w3"]


def test_a_host_that_kept_no_change_is_no_canary(fleet):
    hosts = fleet("d" + "w" * 29).ends("d0", status="failed", outcome="rolled-back")
    assert hosts.run()[:3] == ["d0", "w1", "w2 w3"]


def test_never_two_control_plane_nodes_at_once(fleet):
    assert fleet("swkwoow", wave_size="100%").run() == ["s0 w1", "k2 w3", "o4", "o5 w6"]


def test_a_host_that_may_be_a_peer_holds_up_only_servers_that_can_have_one(fleet):
    hosts = fleet("s-wo")
    assert hosts.run() == ["w2", "o3"]
    assert "-1 could not be read and may also be in the control plane" in hosts.jobs["s0"].report.message


def test_a_peer_that_goes_away_during_the_run_is_noticed(fleet):
    hosts = fleet("swsw")
    hosts.jobs["w1"].session.side_effect = lambda: setattr(hosts.jobs["s0"].session, "reachable", False)
    assert hosts.run() == ["s0", "w1", "w3"]
    assert "its peer s0 is unreachable" in hosts.jobs["s2"].report.message


def test_a_server_that_is_down_holds_its_peers_but_may_be_fixed(fleet):
    assert fleet("sx").run() == ["x1"]


def test_servers_that_are_all_down_do_not_wait_for_each_other(fleet, tmp_path):
    server = Host(tmp_path).k3s(command="server --cluster-init")
    server.live, server.unit_state["kill_mode"] = {"error": "Connection refused"}, "control-group"
    plan = server.plan(default_runtime=True, allow="disrupt", drain=False)
    hosts = fleet("xx")
    assert plan.disruptions
    assert hosts.rollout.control_plane.blocker(hosts.jobs["x0"].session, plan) is None


def test_a_peer_with_a_file_that_does_not_parse_counts_as_down(fleet, tmp_path):
    peer = Host(tmp_path).k3s(command="server --cluster-init").write("/etc/rancher/k3s/config.yaml", "a: [")
    peer.live = {"error": "Connection refused"}
    hosts = fleet("s")
    hosts.rollout.control_plane.register("peer", peer.plan(), lambda: peer.plan(runtimes="containerd"))
    assert hosts.run() == []
    assert "its peer peer is down" in hosts.jobs["s0"].report.message


@pytest.mark.parametrize(("kind", "waves"), [("x", []), ("d", ["s0"]), ("s", ["s0"])])
def test_a_host_whose_plan_was_never_seen_is_read_before_a_server_goes(fleet, plans, kind, waves):
    hosts = fleet("s")
    hosts.rollout.control_plane.add("late", "", lambda: lambda: plans[kind])
    assert hosts.run() == waves


def test_after_an_interrupt_each_report_is_still_true(fleet):
    def interrupt():
        raise KeyboardInterrupt

    hosts = fleet("www")
    hosts.jobs["w1"].session.side_effect = interrupt
    with pytest.raises(KeyboardInterrupt):
        hosts.run()
    reports = [(job.report.status, job.report.outcome) for job in hosts.jobs.values()]
    assert reports == [("changed", None), ("failed", "unknown"), ("not-attempted", None)]


def test_each_distinct_change_has_a_canary_of_its_own(fleet):
    waves = fleet("w" * 7 + "v" * 8 + "c" * 85).run()
    assert [[name[0] for name in wave.split()].count("v") for wave in waves] == [0, 0, 0, 1, 2, 4, 1]


def test_a_second_change_that_fails_reaches_one_host(fleet):
    hosts = fleet("w" * 7 + "v" * 8 + "c" * 85).ends("v7", status="failed", outcome="rolled-back")
    assert hosts.run()[-1] == "v7" and len(hosts.with_status("not-attempted")) == 7


def test_hosts_that_differ_only_in_their_gpus_make_the_same_change():
    def change(path, gpu):
        diff = f"--- a\n+++ a\n@@\n name = {gpu}\n+uuid: {gpu if 'cdi' in path else ''}\n"
        return {
            "kind": "link" if path.startswith("/dev") else "file",
            "path": path,
            "diff": diff,
            "rules": [],
        }

    def of(gpu, file="/etc/a"):
        paths = ("/etc/cdi/nvidia.yaml", file, f"/dev/char/195:{gpu}")
        return signature(report("a", changes=[change(path, gpu) for path in paths]))

    assert of(0) == of(1) != of(1, "/etc/b")


@pytest.fixture
def pauses(monkeypatch):
    seconds = []
    monkeypatch.setattr("time.sleep", seconds.append)
    return seconds


def test_the_pause_comes_only_between_waves_and_an_old_error_does_not_stop_them(fleet, pauses):
    hosts = fleet("www", wave_pause=30)
    hosts.run()
    assert (pauses, hosts.with_status("changed")) == ([30, 30], ["w0", "w1", "w2"])
    assert [job.session.looks for job in hosts.jobs.values()] == [1, 1, 0]


@pytest.mark.parametrize(("is_lost", "status"), [(False, "errors"), (True, "failed")])
def test_a_host_that_breaks_during_the_pause_stops_the_rollout(fleet, monkeypatch, is_lost, status):
    hosts = fleet("www", wave_pause=5)

    def meanwhile(seconds):
        session = hosts.jobs["w0"].session
        session.later, session.reachable = report("w0", finding(rule="runtime-not-running")), not is_lost

    monkeypatch.setattr("time.sleep", meanwhile)
    hosts.run()
    assert (hosts.with_status(status), hosts.with_status("not-attempted")) == (["w0"], ["w1", "w2"])
    assert "5 seconds after its change" in hosts.jobs["w0"].report.message
    assert hosts.jobs["w1"].report.message == "w0 failed the check after wave 1."
