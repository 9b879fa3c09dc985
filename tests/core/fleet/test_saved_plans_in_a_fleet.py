"""Saved plans on made-up live hosts: their settings, their workloads, and several hosts at once."""

import pytest

from gpunode.cli.output import Printer
from gpunode.cli.plan_file import PlanFile
from gpunode.errors import RefusalError, SettingsError
from gpunode.fleet import saved_plans
from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.planners import for_repair
from gpunode.fleet.pool import Pool
from gpunode.fleet.runner import Runner, Target
from gpunode.fleet.saved import document, record
from gpunode.fleet.saved import settings as saved_settings
from gpunode.fleet.saved.document import SavedHost
from gpunode.fleet.saved.review import Review
from gpunode.fleet.session import Session, settings_from
from gpunode.model.settings import Settings
from gpunode.report import build
from gpunode.report.model import Change, RunReport
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, Tree

# Secrets, and names of things on the controller.
NEVER_SAVED = {
    "kubeconfig",
    "kube_context",
    "pod_image",
    "pod_namespace",
    "pod_runtime_class",
    "k3s_token",
    "plan",
    "templates",
}
SAVED_WHERE_HARMLESS = {
    *("containerd_config", "k3s_server", "k3s_source", "proxy"),
    *(f"{name}_repo{key}" for name in ("driver", "epel", "toolkit", "runtime") for key in ("", "_key")),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "plan.json"


def save(file, hosts, unread=(), **data):
    plan_file = PlanFile(file)
    reports = [plan_file.planner(host.session(name, **data)).report for name, host in hosts.items()]
    plan_file.write(RunReport("plan", [*reports, *(build.failed(name, "down") for name in unread)]))


def session(file, name, host, **inventory):
    data = {"gpu_plan": str(file), **{f"gpu_{key}": value for key, value in inventory.items()}}
    return Session(name, host, saved_plans.settings_for(Pool(), data, {}, name))


def apply(file, hosts):
    printer, said = Printer("apply", False), []
    sessions = {name: session(file, name, host) for name, host in hosts.items()}
    saved_plans.check_hosts({name: one.settings for name, one in sessions.items()}, said.append)
    runner = Runner({name: Target(one) for name, one in sessions.items()}, Pool(), printer)
    runner.apply(*runner.plan_all(for_repair))
    return printer.reports, said


def test_each_setting_has_been_thought_about():
    decided = [*saved_settings.PLAIN, *NEVER_SAVED, *SAVED_WHERE_HARMLESS]
    assert len(decided) == len(set(decided)) and saved_settings.PLAIN.issubset(Settings.model_fields)
    assert set(Settings.model_fields) <= set(decided), "add it to PLAIN, or to one of the sets above"


def test_settings_come_back_as_they_were():
    plain = {
        "gpu_runtimes": "k3s",
        "gpu_only": "none",
        "gpu_count": 0,
        "gpu_drain": False,
        "gpu_wave_size": "25%",
        "gpu_driver_version": 580,
        "gpu_toolkit_version": "1.19.1",
        "gpu_toolkit_repo": "https://mirror.example/nvidia",
        "gpu_toolkit_repo_fingerprint": "AB" * 20,
        "gpu_no_proxy": "a.example,10.0.0.0/8",
        "gpu_toolkit_config": {"site.name": "north", "nvidia-container-cli.no-cgroups": False},
    }
    private = {
        "gpu_kubeconfig": "/home/me/config",
        "gpu_toolkit_repo_key": "keys/nvidia.asc",
        "gpu_k3s_token": "hunter2",
        "gpu_proxy": "http://me:hunter2@proxy:3128",
    }
    then = settings_from(plain | private)
    values, names = saved_settings.to_save(then)
    assert (set(values), set(names)) == (set(plain), set(private))
    saved = SavedHost(settings=values, from_inventory=names)
    now = saved_settings.restored(saved, settings_from(private), private, private)
    assert now == then and now.proxy.login.password == "hunter2"


def test_of_a_mapping_only_what_masking_shows_is_saved(monkeypatch):
    monkeypatch.setattr(saved_settings, "PLAIN", saved_settings.PLAIN - {"toolkit_config"})
    hidden = {"gpu_toolkit_config": {"site.word": "hunter2"}}
    then = settings_from({"gpu_toolkit_config": {"site.word": "hunter2", "site.snapshotter": "zfs"}})
    values, names = saved_settings.to_save(then)
    assert values == {"gpu_toolkit_config": {"site": {"snapshotter": "zfs"}}}
    saved = SavedHost(settings=values, from_inventory=names)
    assert saved_settings.restored(saved, settings_from(hidden), hidden, hidden) == then
    with pytest.raises(SettingsError, match=r"made with gpu_toolkit_config\.site\.word"):
        saved_settings.restored(saved, Settings(), {}, {})


@pytest.fixture
def busy(host):
    """A host on which the restart stops a container."""
    host.containerd().start_now().pod("web")
    host.unit_state["kill_mode"] = "control-group"
    return host


def test_the_inventory_cannot_widen_the_permissions(busy, file):
    save(file, {"a": busy})
    opened = session(file, "a", busy, allow="disrupt", drain=False)
    assert opened.settings.allow == () and not for_repair(opened).has_work


def test_a_workload_may_end_but_none_may_be_newly_hit(busy, file):
    save(file, {"a": busy.pod("old")}, allow="disrupt", drain=False)
    busy.state["workloads"].pop()
    job = for_repair(session(file, "a", busy))
    assert job.has_work
    busy.pod("new")  # While the host waits for its wave.
    job.run(ControlPlane(), ())
    for report in (job.report, for_repair(session(file, "a", busy)).report):
        assert report.outcome == "refused" and "would affect: default/new/main." in report.message
    assert not job.was_begun


@pytest.mark.parametrize("hidden", [lambda risks: risks.clear(), lambda risks: risks[0].workloads.clear()])
def test_an_interruption_that_was_edited_out_is_refused(busy, file, hidden):
    save(file, {"a": busy}, allow="disrupt", drain=False)
    hosts = document.read(str(file))
    hidden(hosts["a"].interruptions)
    file.write_bytes(document.encoded(hosts))
    assert "default/web/main" in for_repair(session(file, "a", busy)).report.message


def test_a_drain_covers_any_pod_but_no_other_container(busy):
    def drained():
        plan = busy.plan(allow="disrupt", drain=False)
        report = build.planned("a", plan)
        report.changes.append(Change(kind="drain", path="a", rules=[]))
        return report, plan

    review = Review(record.of_host(*drained()))
    busy.pod("moved-here")
    assert record.of_host(*drained()) == review.saved
    busy.pod("by-hand")
    busy.state["workloads"][-1]["name"] = "by-hand"
    with pytest.raises(RefusalError, match="would affect: by-hand"):
        review.require_same(*drained())


def test_pods_that_the_change_does_not_touch_are_no_part_of_it(host, file):
    save(file, {"a": host.containerd().start_now().pod("web")})
    first = file.read_bytes()
    save(file, {"a": host.pod("new")})
    assert file.read_bytes() == first and b"containerd.service" in first


def test_another_machine_of_the_same_name_is_refused(host, file):
    host.containerd().state["system_uuid"] = "the-first"
    save(file, {"a": host})
    host.state["system_uuid"] = "the-second"
    assert "another host of the same name" in for_repair(session(file, "a", host)).report.message
    assert "the-first" not in file.read_text()


def test_a_rollout_goes_on_with_the_same_file_and_only_for_its_hosts(tmp_path, file):
    trees = {name: Tree(tmp_path / name) for name in ("a", "b", "down", "new")}
    for tree in trees.values():
        tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n")
    save(file, {name: trees[name] for name in "ab"}, unread=["down"])
    first = file.read_bytes()
    save(file, {name: trees[name] for name in "ba"}, unread=["down"])
    assert file.read_bytes() == first

    reports, said = apply(file, {"a": trees["a"]})
    assert reports["a"].applied
    assert said == ["This run leaves out 1 host that the saved plan would change: b."]
    reports, said = apply(file, trees)
    assert ([report.status for report in reports.values()], said) == (
        ["healthy", "changed", "failed", "failed"],
        [],
    )
    assert "could not be read when" in reports["down"].message and "is not in" in reports["new"].message
    assert [name for name, tree in trees.items() if RUNTIME in tree.read(CONTAINERD_CONFIG)] == ["a", "b"]
