"""Stages in a rollout, on made-up hosts whose stages and failures are as each test says."""

import contextlib
import re
from dataclasses import replace

import pytest

from gpunode.errors import HostError
from gpunode.fleet.install.stage_planner import OutdatedError
from gpunode.fleet.planners import for_bootstrap
from gpunode.fleet.rollout import Rollout
from gpunode.model.settings import Settings
from gpunode.model.snapshot.workloads import Membership
from gpunode.plan.bootstrap import plan, probe
from gpunode.plan.bootstrap.actions import Install, PutFile, Reboot, Refresh, Service
from gpunode.plan.bootstrap.stage import Blocker, Stage
from gpunode.report.model import exit_code
from tests.support.hosts import RUNTIME as TOOLKIT_RUNTIME
from tests.support.hosts import Host
from tests.support.reports import shown
from tests.support.software.toolkit import cgroup_v2
from tests.support.stack import StackHost

INSTALL, REBOOT = Install("apt", (("driver", "1"),)), Reboot("nouveau has the card")
DRIVER, RESTART = Stage("driver", "", (INSTALL,)), Stage("reboot", "", (REBOOT,))
UPGRADE = replace(DRIVER, disruption="The upgrade takes the GPUs")
RUNTIME = Stage("runtime", "", (Service("k3s.service"),))
JOINS = {"install_runtime": "k3s", "k3s_server": "https://first:6443", "k3s_token": "t"}


class Machine:
    """A host, and its installer."""

    def __init__(self, host, stages):
        self.host, self.stages = host, stages
        self.done, self.fails_at, self.forgets, self.runs_us = [], None, False, False
        host.driver["nvml"]["gpus"] = [{**host.driver["nvml"]["gpus"][0], "health": {"processes": []}}]

    def left(self):
        done = [] if self.forgets else self.done
        return [replace(s, actions=tuple(a for a in s.actions if a not in done)) for s in self.stages]

    def is_controller(self, boot_id):
        return self.runs_us

    def check(self, action):
        pass

    def locked(self):
        return contextlib.nullcontext()

    def perform(self, action):
        if action == self.fails_at:
            raise HostError("its own error")
        self.done.append(action)


class Cluster:
    """One Node, and the node cache that has it."""

    def __init__(self, is_cordoned):
        self.cluster, self.is_cordoned = self, is_cordoned

    def membership(self, snapshot, for_a_drain=False, name=""):
        return Membership(node="gpu-1", has_our_cordon=self.is_cordoned)

    def forget(self):
        pass

    def drain(self, name, seconds, log, revision):
        self.is_cordoned = True
        return []

    def uncordon(self, name):
        self.is_cordoned = False
        return True


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    class Fleet:
        def __init__(self):
            self.machines, self.sessions, self.waves = {}, [], []
            monkeypatch.setattr(plan, "READS", ())
            monkeypatch.setattr(plan, "stages", lambda host: self.machines[host.snapshot.host].left())

        def add(self, name, *stages, **settings):
            machine = self.machines[name] = Machine(Host(tmp_path / name), stages)
            session = machine.host.session(name, **{"wave_size": 1, **settings})
            session.installer = machine
            self.sessions.append(session)
            return machine

        def run_all(self, do, jobs):
            self.waves.append([job.name for job in jobs])
            for job in jobs:
                do(job)

        def run(self):
            jobs = [for_bootstrap(session) for session in self.sessions]
            rollout = Rollout(list(self.machines), self.run_all, lambda line: None, lambda job: None)
            for job in jobs:
                rollout.register(job)
            rollout.run([job for job in jobs if job.has_work])
            return [job.report for job in jobs]

    return Fleet()


def test_hosts_that_wait_for_a_reboot_do_not_hold_up_the_rest(fleet):
    machines = [fleet.add(name, DRIVER, RESTART, RUNTIME) for name in "ab"]
    reports = fleet.run()
    assert [machine.done for machine in machines] == [[INSTALL], [INSTALL]]
    assert exit_code(reports) == 2 and all("gpu_allow=reboot" in report.message for report in reports)


def test_a_host_that_does_not_come_back_stops_later_waves(fleet):
    lost, spared = (fleet.add(name, DRIVER, RESTART, allow="reboot") for name in "ab")
    lost.fails_at = REBOOT
    first, second = fleet.run()
    assert [stage.status for stage in first.stages] == ["changed", "failed", "waiting"]
    assert (first.status, first.outcome) == ("failed", "unfinished") and "its own error" in first.message
    assert (second.status, spared.done) == ("not-attempted", [])


def test_the_controller_is_not_rebooted_and_its_upgrade_stops_later_waves(fleet):
    controller, spared = (fleet.add(name, UPGRADE, RESTART, allow="reboot") for name in "ab")
    controller.runs_us = True
    first, second = fleet.run()
    assert controller.done == [INSTALL] and "never reboots the machine that it runs on" in first.message
    assert (second.status, spared.done) == ("not-attempted", [])


@pytest.mark.parametrize(
    ("stage", "allow", "wanted"),
    [
        (RESTART, "reboot", "gpu_allow=reboot,disrupt"),
        (RESTART, [], "gpu_allow=disrupt,reboot"),
        (UPGRADE, "reboot", "default/job/main"),
        (UPGRADE, "disrupt", "gpu_allow=disrupt,reboot"),
    ],
)
def test_running_work_is_not_disrupted_without_every_permission(fleet, stage, allow, wanted):
    machine = fleet.add("a", stage, allow=allow)
    machine.host.containerd().pod("job")
    (report,) = fleet.run()
    assert (report.status, machine.done) == ("pending", []) and wanted in report.message


def test_work_that_began_after_the_plan_is_seen_before_the_reboot(fleet):
    machine = fleet.add("a", DRIVER, RESTART, allow="reboot")
    machine.perform = lambda action: (machine.done.append(action), machine.host.pod("late"))
    (report,) = fleet.run()
    assert machine.done == [INSTALL] and "default/late/main" in report.message


def test_a_package_that_reloads_systemd_does_not_cut_containers_off(fleet):
    machine = fleet.add("a", DRIVER)
    machine.host.state["reload_would_cut_off"] = ["docker-1.scope"]
    (report,) = fleet.run()
    assert machine.done == [] and "docker-1.scope" in report.message


def test_a_server_is_not_rebooted_while_its_peer_is_down(fleet):
    up = fleet.add("a", RESTART, allow="reboot,disrupt", drain=False)
    down = fleet.add("b", replace(RESTART, blockers=(Blocker("It is blocked.", ""),)))
    for machine in (up, down):
        machine.host.k3s(command="server --cluster-init")
    down.host.live = {"error": "Connection refused"}
    first, _ = fleet.run()
    assert (first.status, up.done) == ("not-attempted", []) and "its peer b is down" in first.message


def test_a_stage_that_makes_no_progress_is_done_once(fleet):
    machine = fleet.add("a", RESTART, allow="reboot")
    machine.forgets = True
    (report,) = fleet.run()
    assert (report.status, machine.done) == ("failed", [REBOOT]) and "makes no progress" in report.message


def test_two_stages_may_each_need_a_refresh(fleet):
    machine = fleet.add("a", *(Stage(name, "", (Refresh("apt"),)) for name in ("driver", "toolkit")))
    machine.perform = lambda action: setattr(machine, "stages", machine.stages[1:] or [Stage("toolkit", "")])
    (report,) = fleet.run()
    assert report.status == "changed", report.message


def test_work_that_began_while_the_package_lock_was_busy_is_seen_before_the_reboot(fleet):
    machine = fleet.add("a", RESTART, allow="reboot")

    def wait(action):
        machine.host.pod("late")
        raise OutdatedError

    machine.perform = wait
    (report,) = fleet.run()
    assert report.status == "pending" and "default/late/main" in report.message


@pytest.mark.parametrize(("stage", "done"), [(UPGRADE, []), (DRIVER, [INSTALL])], ids=["upgrade", "install"])
def test_a_run_after_a_failed_upgrade_breaks_no_second_host(fleet, stage, done):
    fleet.add("a", Stage("reboot", "", blockers=(Blocker("Driver not loaded.", ""),)))
    spared = fleet.add("b", stage, allow="reboot")
    _, second = fleet.run()
    assert spared.done == done and (done or "may have broken a." in second.message)


def half_upgraded(machine):
    machine.host.driver["library"] = "/usr/lib64/libnvidia-ml.so.580.1"
    machine.host.driver["nvml"] = {"error": {"code": 18, "text": "Driver/library version mismatch"}}


def test_a_half_upgraded_host_goes_first_and_alone(fleet):
    settings = {"allow": "reboot,disrupt", "driver_version": 580, "wave_size": 2}
    spared, broken = (fleet.add(name, UPGRADE, RESTART, **settings) for name in "ab")
    half_upgraded(broken)
    broken.fails_at = INSTALL
    first, _ = fleet.run()
    assert (fleet.waves, spared.done) == ([["b"]], [])
    assert first.message == "b failed in wave 1. This host still runs driver 550.1."


def test_a_host_whose_new_driver_fails_holds_up_the_upgrade_without_a_cordon(fleet):
    broken = fleet.add("a", Stage("driver", ""), driver_version=580)
    half_upgraded(broken)
    broken.host.driver["module_version"] = "580.1"
    spared = fleet.add("b", UPGRADE, allow="reboot", driver_version=580)
    _, second = fleet.run()
    assert spared.done == [] and "may have broken a." in second.message


def test_an_upgrade_that_fails_midway_says_how_it_left_the_host(fleet):
    upgrade = replace(UPGRADE, actions=(Refresh("apt"), INSTALL))
    machine = fleet.add("a", upgrade, RESTART, allow="reboot,disrupt", driver_version=580)
    machine.host.pod("job")

    def perform(action):
        if action == INSTALL:
            half_upgraded(machine)
            raise HostError("the module did not build")

    machine.perform = perform
    (report,) = fleet.run()
    assert [found.rule for found in report.findings] == ["driver-library-mismatch", "driver-version-differs"]
    assert [check.result for check in report.verification] == ["failed"]
    totals = shown(report, view="result").splitlines()[-1]
    assert "The change failed on a." in totals and "workload" not in totals


def kubelets_host(fleet, *stages, is_cordoned):
    machine = fleet.add("a", *stages, allow="reboot,disrupt", kubeconfig="unread")
    machine.host.k3s(command="agent", unit="k3s-agent").runs(nvidia=TOOLKIT_RUNTIME)
    cluster = fleet.sessions[-1].node_cache = Cluster(is_cordoned)
    return machine.host, cluster


def test_the_cordon_of_a_failed_upgrade_outlasts_the_next_run(fleet):
    host, cluster = kubelets_host(fleet, is_cordoned=True)
    host.driver["nvml"]["gpus"] = []
    spared = fleet.add("b", UPGRADE, allow="reboot")
    report, _ = fleet.run()
    assert cluster.is_cordoned and report.is_bad and "gpu-1 stays cordoned" in report.message
    assert spared.done == []


def test_a_node_whose_engine_is_down_after_the_reboot_stays_cordoned(fleet):
    host, cluster = kubelets_host(fleet, RESTART, is_cordoned=False)
    host.live = {"error": "Connection refused"}
    (report,) = fleet.run()
    assert [check.result for check in report.verification] == ["passed", "not-checked"], report
    assert cluster.is_cordoned and "gpu-1 stays cordoned" in report.message


def test_a_last_stage_that_is_refused_does_not_call_the_host_unchanged(fleet):
    fleet.add("a", DRIVER).host.containerd()

    def refuse(plan):
        raise HostError("it has moved on.")

    fleet.sessions[0].renew = refuse
    (report,) = fleet.run()
    assert (
        report.outcome == "unfinished"
        and "GPU set-up stage changed nothing: it has moved on." in report.message
    )


@pytest.mark.parametrize(("version", "upgrades"), [("1.7.0-1", True), ("1.19.0-1", False)])
def test_a_bootstrap_is_permission_to_replace_a_toolkit_that_fails(tmp_path, monkeypatch, version, upgrades):
    monkeypatch.setattr(plan, "stages", lambda _: [Stage("toolkit", "It stays.")])
    host = cgroup_v2(StackHost(tmp_path).containerd().has(version))
    host.running.add("containerd.service")
    session = host.session()
    session.installer = Machine(host, ())
    assert bool(for_bootstrap(session).report.stages[0].steps) == upgrades


def test_a_blocker_in_a_late_stage_keeps_the_first_from_starting(fleet):
    machine = fleet.add("a", DRIVER, replace(RUNTIME, blockers=(Blocker("No room.", "Make room."),)))
    (report,) = fleet.run()
    assert (report.status, machine.done) == ("errors", [])
    assert "(blocked)" in shown(report) and "    No room." in shown(report)


def test_servers_come_one_by_one_and_before_their_agents(fleet):
    for name, settings in {"w1": JOINS, "s2": {**JOINS, "k3s_role": "server"}}.items():
        fleet.add(name, DRIVER, RUNTIME, wave_size=9, **settings)
    fleet.add("w2", DRIVER, replace(RUNTIME, disruption="It reloads systemd"), wave_size=9, **JOINS)
    fleet.add("s1", DRIVER, RESTART, RUNTIME, wave_size=9, install_runtime="k3s")
    reports = fleet.run()
    assert fleet.waves == [["s1"], ["s2"], ["w1", "w2"]]
    assert all(machine.done == [INSTALL] for machine in fleet.machines.values())
    assert all("until k3s runs on s1" in report.message for report in reports[:3])


def test_a_secret_file_is_in_no_report(fleet):
    fleet.add("a", Stage("runtime", "", (PutFile("/token", "hunter2", "hunter1", is_secret=True),)))
    shown = for_bootstrap(fleet.sessions[0]).report.model_dump_json()
    assert "/token" in shown and "hunter" not in shown


def test_without_python_all_blockers_come_together():
    seen = probe.parse("ID gentoo\narchitecture riscv64\nuser 1000\nfree 10\ngpu 0000:01:00.0 vfio-pci\n")
    evidence = " ".join(blocker.evidence for blocker in probe.stages(seen, Settings())[0].blockers)
    for words in ("packages on riscv64", "not running as root", "systemd", "0000:01:00.0", "0 MiB free"):
        assert words in evidence
    sound = "ID rocky\nVERSION_ID 9.4\narchitecture aarch64\nuser 0\nhas systemd\ngpu 0000:01:00.0 \n"
    first = probe.stages(probe.parse(sound), Settings())[0]
    assert (first.blockers, first.actions[-1]) == ((), Install("dnf", (("python3", ""),)))


@pytest.mark.parametrize(
    ("seen", "settings", "words"),
    [
        ("gpu 0000:01:00.0 pciback", {}, "virtual machines"),
        ("gpu 0000:01:00.0 nvidia\nhas driver-container", {"gpu_driver_modules": "open"}, "GPU Operator"),
    ],
)
def test_python_is_not_installed_for_a_preflight_that_a_shell_knows_would_refuse(seen, settings, words):
    host = probe.parse(f"ID debian\nVERSION_ID 12\narchitecture x86_64\nuser 0\nhas systemd\n{seen}")
    (blocker,) = probe.stages(host, Settings.model_validate(settings))[0].blockers
    assert words in blocker.evidence


@pytest.mark.parametrize(
    ("stages", "allow", "wanted"),
    [
        ((UPGRADE, RESTART), "reboot", "reboot,disrupt"),
        ((UPGRADE, RESTART), "packages", "packages,disrupt,reboot"),
        ((RESTART,), "disrupt", "disrupt,reboot"),
        ((replace(RUNTIME, disruption="It reloads systemd"), RESTART), [], "disrupt,reboot"),
        ((DRIVER, Stage("reboot", "", later="It follows, with gpu_allow=reboot.")), [], "disrupt,reboot"),
    ],
)
def test_a_bootstrap_suggests_one_gpu_allow_that_is_enough(fleet, stages, allow, wanted):
    fleet.add("a", *stages, allow=allow, only="cordon-left-behind").host.containerd().pod("job")
    (report,) = fleet.run()
    said = shown(report)
    assert set(re.findall(r"gpu_allow=([a-z,]*[a-z])", said)) == {wanted}
    assert (report.message or "").count("gpu_allow") <= 1

    fleet.sessions.clear()
    again = fleet.add("a", *stages, allow=wanted, only="cordon-left-behind")
    again.host.containerd().pod("job")
    fleet.run()
    assert again.done == [action for stage in stages for action in stage.actions]


def test_a_host_does_not_join_the_runs_server_with_another_release_of_k3s(fleet):
    server = fleet.add("server", Stage("runtime", "It stays."), install_runtime="k3s")
    server.host.k3s("1.33.4").runs(nvidia=TOOLKIT_RUNTIME)
    agent = fleet.add("agent", RUNTIME, **JOINS)
    _, report = fleet.run()
    assert "set gpu_runtime_version=v1.33.4+k3s1" in report.message and agent.done == []
