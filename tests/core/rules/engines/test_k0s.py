import json

import pytest

from gpunode.errors import RefusalError
from gpunode.formats import toml
from gpunode.model.engine import runtimes_key
from gpunode.plan import request
from tests.support.hosts import OPERATOR, RUNTIME, V2, Tree
from tests.support.software.distributions import (
    DROP_INS,
    HABITS,
    K0S_ROOT,
    MARKER,
    NEW,
    OLD,
    OURS,
    add_process,
    default,
    handler,
    hows,
    k0s,
    watcher_acts,
)

WORKER, CONTROLLER = "k0sworker.service", "k0scontroller.service"
BOTH = pytest.mark.parametrize(("release", "version"), [(OLD, 2), (NEW, 3)])
MISSING = "runtime-not-registered"


STEP = "/etc/systemd/system/k0sworker.service.d/50-gpunode.conf"


def runtimes(text, version):
    return toml.table_at(toml.parse(text), runtimes_key(version))


def applied_by_a_run(host):
    """Record an applied run, as if the watcher had loaded it."""
    Tree(host.root).apply()
    return watcher_acts(host).runs(nvidia=RUNTIME)


@BOTH
def test_the_handler_goes_into_a_drop_in_of_the_releases_version(host, release, version):
    plan = k0s(host, release).plan()
    assert (list(plan.files), hows(plan)) == ([OURS, *[STEP] * (version == 2)], {WORKER: "watch"})
    assert [engine.name for engine in plan.host.installed] == ["k0s"]
    assert toml.parse(plan.files[OURS].after)["version"] == version
    assert runtimes(plan.files[OURS].after, version) == {
        "nvidia": {"runtime_type": "io.containerd.runc.v2", "options": {"BinaryName": RUNTIME}}
    }
    host.write_plan()
    plan = watcher_acts(host).runs(nvidia=RUNTIME).plan()
    assert plan.is_empty and not plan.findings


def test_a_version_2_drop_in_of_an_earlier_gpunode_gets_the_upgrade_step(host):
    plan = k0s(host, OLD, **{"50-gpunode": "version = 2\n" + handler(2, RUNTIME)}).runs(nvidia=RUNTIME).plan()
    assert (list(plan.files), plan.restarts, bool(plan.reload)) == ([STEP], {}, True)


def test_a_new_k0s_that_has_yet_to_start_is_no_fault_with_the_upgrade_step(host):
    applied_by_a_run(k0s(host, OLD)).state["versions"]["/usr/local/bin/k0s"] = f"v{NEW}"
    assert not host.rules()
    assert (
        "Restart k0sworker" in host.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason
    )


@BOTH
def test_runcs_settings_are_copied_from_all_the_drop_ins(host, release, version):
    table = toml.dotted((*runtimes_key(version), "runc", "options"))
    k0s(host, release, a=f"[{table}]\nSystemdCgroup = true\n", b=f"[{table}]\nNoPivotRoot = true\n")
    options = runtimes(host.plan().files[OURS].after, version)["nvidia"]["options"]
    assert options == {"SystemdCgroup": True, "NoPivotRoot": True, "BinaryName": RUNTIME}


@BOTH
def test_the_default_comes_and_goes(host, release, version):
    k0s(host, release).write_plan(default_runtime=True)
    assert default(version) in host.read(OURS)
    watcher_acts(host).runs("nvidia", nvidia=RUNTIME)
    assert host.plan(default_runtime=True).is_empty
    assert hows(host.write_plan(default_runtime=False)) == {WORKER: "watch"}
    assert default(version, "runc") in host.read(OURS)


@pytest.mark.parametrize(("release", "can"), [("1.27.4", False), ("1.27.5", True), ("1.28.1", False)])
def test_a_k0s_that_only_appends_drop_ins_gets_no_default(host, release, can):
    assert bool(k0s(host, release).finding("nvidia-not-default-runtime", default_runtime=True).edits) == can


@pytest.mark.parametrize("habit", HABITS)
def test_a_missing_binary_is_repointed_where_it_is_named(tree, habit):
    path, write = f"{DROP_INS}/gpu.toml", HABITS[habit]
    tree.program(RUNTIME).write(K0S_ROOT, f"{MARKER}version = 2\n").write(path, write(handler(2, "/gone")))
    before = tree.contents()
    tree.apply(only="runtime-binary-missing")
    assert tree.read_bytes(path).replace(b"'", b'"') == write(handler(2, RUNTIME)).replace(b"'", b'"')
    assert "runtime-binary-missing" not in tree.rules()
    tree.revert()
    assert tree.contents() == before


@pytest.mark.parametrize(("habit", "cause"), [("bom", "byte-order mark"), ("latin-1", "not UTF-8")])
def test_an_encoding_that_containerd_2_refuses_is_named(host, habit, cause):
    k0s(host, theirs=HABITS[habit]("version = 3\n"))
    evidence = host.finding("config-file-invalid").evidence
    assert "theirs.toml:1" in evidence and cause in evidence and not host.plan().files


def test_a_handler_without_a_shim_is_fixed(host):
    text = handler(3, RUNTIME).replace("runc.v2", "runc.v1")
    plan = k0s(host, gpu=text).runs(nvidia=RUNTIME).plan()
    assert plan.files[f"{DROP_INS}/gpu.toml"].after == handler(3, RUNTIME)


@pytest.mark.parametrize("name", ["nvidia", "99-nvidia"])
def test_the_operators_drop_in_is_never_edited(host, name):
    k0s(host.operator(), **{name: handler(3, "/usr/local/toolkit/nvidia-container-runtime")})
    assert not host.plan(default_runtime=True).files
    assert "toolkit.installDir" in host.finding("runtime-binary-missing").blocked_reason
    host.write(f"{DROP_INS}/{name}.toml", default(3) + handler(3, f"{OPERATOR}/nvidia-container-runtime"))
    blocked_reason = host.finding("default-runtime-unwanted", default_runtime=False).blocked_reason
    assert 'CONTAINERD_SET_AS_DEFAULT, value: "false"' in blocked_reason


def test_no_default_of_ours_rests_on_the_operators_handler(host):
    binary = f"{OPERATOR}/nvidia-container-runtime"
    k0s(host.operator(), nvidia=handler(3, binary)).runs(nvidia=binary)
    assert 'value: "true"' in host.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason


def test_a_users_file_of_that_name_is_edited(host):
    assert list(k0s(host, nvidia=handler(3, "/gone")).plan().files) == [f"{DROP_INS}/nvidia.toml"]


@pytest.mark.parametrize(
    ("release", "root", "edited"),
    [
        (NEW, "# k0s_managed=true\r\nversion = 3\r\n", OURS),
        (OLD, f"\n{MARKER}version = 2\n", OURS),
        (NEW, f"\n{MARKER}version = 3\n", K0S_ROOT),
        (OLD, f"\ufeff{MARKER}version = 2\n", K0S_ROOT),
        (NEW, "# k0s_managed=false\nversion = 3\n", K0S_ROOT),
        (OLD, "", K0S_ROOT),
    ],
)
def test_the_root_file_is_edited_only_if_k0s_leaves_it_alone(host, release, root, edited):
    plan = k0s(host, release, root=root).plan()
    assert (set(plan.files) - {STEP}, hows(plan)) == (
        {edited},
        {WORKER: "watch" if edited == OURS else "restart"},
    )


def test_a_root_file_that_only_lost_its_marker_is_explained(host):
    host.write("/run/k0s/containerd-cri.toml", "version = 2\n" + handler(2, "", "runc"))
    k0s(host, OLD, root='version = 2\nimports = ["/run/k0s/containerd-cri.toml"]\n')
    assert "a reboot removes" in host.finding(MISSING).blocked_reason


def test_an_import_of_a_drop_in_replaces_what_the_old_k0s_merged(host):
    host.write("/etc/other.toml", "version = 2\n" + handler(2, "", "runc"))
    imports = 'imports = ["/etc/other.toml", "/run/k0s/containerd-cri.toml"]\n'
    plan = k0s(host, OLD, gpu=imports + handler(2, RUNTIME)).plan()
    assert (list(plan.files), hows(plan)) == (["/etc/other.toml"], {WORKER: "restart"})


def link_a_drop_in(host):
    host.write("/srv/gpu.toml", handler(3, "/gone")).path(f"{DROP_INS}/gpu.toml").symlink_to(
        "../../../srv/gpu.toml"
    )
    watcher_acts(host).runs(nvidia="/gone").start_now()


@pytest.mark.parametrize(
    "cause",
    [
        link_a_drop_in,
        lambda host: host.path(DROP_INS).rmdir(),
        lambda host: host.path(K0S_ROOT).unlink(),
        lambda host: host.write(K0S_ROOT, f"{MARKER}version = 2\n"),
        lambda host: watcher_acts(host.write(OURS, handler(3, RUNTIME))),
        lambda host: host.live.update(error="connection refused"),
    ],
    ids=["link", "no directory", "no root file", "upgraded", "nothing to write", "down"],
)
def test_the_unit_is_restarted_where_the_watcher_would_not_act(host, cause):
    cause(k0s(host))
    assert hows(host.plan()) == {WORKER: "restart"}


def test_others_edits_wait_only_if_the_watcher_missed_them(host):
    k0s(host).write(f"{DROP_INS}/theirs.toml", "")
    assert "theirs.toml" in host.finding(MISSING).blocked_reason
    assert hows(host.plan(allow="disrupt")) == {WORKER: "restart"}
    plan = watcher_acts(host).plan()
    assert (hows(plan), plan.disruptions) == ({WORKER: "watch"}, [])
    host.write(OURS, handler(3, RUNTIME))
    plan = watcher_acts(host).plan()
    assert (hows(plan), plan.disruptions) == ({WORKER: "restart"}, [])


@BOTH
def test_an_edit_of_the_managed_root_file_waits_where_the_watcher_would_load_it(host, release, version):
    k0s(host, release).write(K0S_ROOT, f"{MARKER}version = {version}\n[broken\n")
    assert (K0S_ROOT in (host.finding(MISSING).blocked_reason or "")) == (version == 3)


def test_a_controllers_restart_names_its_api_and_its_own_waiting_file(host):
    k0s(host, command="controller --single=true", root="version = 3\n")
    assert "only API server" in " ".join(host.plan().notices)
    assert (
        "/etc/k0s/k0s.yaml" in host.write("/etc/k0s/k0s.yaml", "spec: {}\n").finding(MISSING).blocked_reason
    )


def test_the_watcher_needs_no_permission_whatever_the_kill_mode(host):
    k0s(host, command="controller --enable-worker").unit_state["kill_mode"] = "control-group"
    plan = host.plan()
    assert hows(plan) == {CONTROLLER: "watch"} and "API server" not in " ".join(plan.notices)
    host.path(DROP_INS).rmdir()
    assert "gpu_kubeconfig" in host.finding(MISSING, allow="disrupt").blocked_reason


def test_scratch_files_stay_out_of_the_watched_directory(host):
    applied_by_a_run(k0s(host))
    (run,) = json.loads(host.read("/var/lib/gpunode/journal.json"))["runs"]
    assert [entry["scratch"].rpartition("/")[0] for entry in run["files"]] == ["/etc/k0s"]


def test_a_revert_is_left_to_the_watcher_unless_the_file_is_gone_already(host):
    applied_by_a_run(k0s(host))
    (restart,) = request.for_change(host.session().plan_revert())["plan"]["restarts"]
    assert (restart["how"], restart["without"]) == ("watch", ["nvidia"])
    host.path(OURS).unlink()
    assert hows(host.session().plan_revert()) == {WORKER: "restart"}


@pytest.mark.parametrize(
    ("command", "has_pods", "is_server", "may_have_peers"),
    [
        ("worker --token-file=/etc/k0s/token", True, False, False),
        ("worker --cri-socket=remote:unix:///run/crio/crio.sock", False, False, False),
        ("controller", False, True, True),
        ("controller --enable-worker=false", False, True, True),
        ("controller --enable-worker JOIN-TOKEN", True, True, True),
        ("controller --single=true", True, True, False),
    ],
)
def test_the_role_comes_from_the_command_line(host, command, has_pods, is_server, may_have_peers):
    if is_server:
        add_process(host, "kube-apiserver", 9, "/var/lib/k0s/bin/kube-apiserver", CONTROLLER)
    state = k0s(host, command=command).plan().host
    assert (bool(state.engines), state.is_control_plane) == (has_pods, is_server)
    assert state.may_have_peers == may_have_peers
    assert "JOIN-TOKEN" not in state.snapshot.model_dump_json()


def test_a_failed_controller_is_no_working_peer(host):
    assert k0s(host, command="controller").plan().host.is_a_working_peer
    host.unit_state["active"] = "failed"
    assert not host.plan().host.is_a_working_peer


def test_a_k0s_without_a_unit_is_not_restarted_through_anothers(host):
    k0s(host).path(f"/etc/systemd/system/{WORKER}").unlink()
    host.state["processes"][0]["unit"] = "cron.service"
    assert "does not run as a systemd service" in host.finding(MISSING).blocked_reason


@pytest.mark.parametrize(("running", "is_safe"), [("/srv/k0s/", True), ("/var/lib/k0s", False)])
def test_no_restart_onto_another_data_dir(host, running, is_safe):
    k0s(host, command="worker --data-dir=/srv/k0s", root="version = 3\n")
    add_process(host, "k0s", 7, "/usr/local/bin/k0s", WORKER, **{"data-dir": running})
    assert bool(host.finding(MISSING).edits) == is_safe


@pytest.mark.parametrize(
    ("release", "text", "rule"),
    [
        (NEW, "version = 2\n", "k0s-dropin-rejected"),
        (NEW, f"[{V2}]\n", "k0s-dropin-rejected"),
        (OLD, "version = 3\n", "k0s-dropin-rejected"),
        (OLD, handler(3, RUNTIME), "k0s-dropin-ignored"),
        (NEW, "[broken\n", "config-file-invalid"),
        (NEW, handler(3, "", "kata"), None),
        (OLD, "version = 2\n" + handler(2, "", "kata"), None),
        (NEW, "", None),
    ],
)
def test_a_drop_in_that_k0s_cannot_use_is_named(host, release, text, rule):
    plan = k0s(host, release, theirs=text).plan()
    about_it = [finding.rule for finding in plan.findings if "theirs.toml" in finding.evidence]
    assert about_it == ([rule] if rule else [])
    assert bool(plan.files) == (rule in (None, "k0s-dropin-ignored"))


@pytest.mark.parametrize("imports", ["", f'imports = ["{DROP_INS}/*.toml"]\n'])
def test_an_unmanaged_root_file_must_import_the_drop_ins(host, imports):
    k0s(host, root=f"version = 3\n{imports}", gpu=handler(3, RUNTIME))
    assert ("k0s-dropin-ignored" in host.rules()) == (not imports)


def test_our_drop_in_is_converted_for_an_upgraded_k0s(host, tmp_path):
    k0s(host, OLD).write_plan(default_runtime=True)
    host.path(STEP).unlink()
    host.start_now()
    watcher_acts(host).runs("nvidia", nvidia=RUNTIME).state["versions"]["/usr/local/bin/k0s"] = f"v{NEW}"
    plan = host.plan(default_runtime=True)
    fresh = k0s(type(host)(tmp_path / "fresh")).plan(default_runtime=True)
    assert (plan.files[OURS].after, hows(plan)) == (fresh.files[OURS].after, {WORKER: "restart"})
    host.write(OURS, host.read(OURS) + f'[{V2}.cni]\nbin_dir = "/opt"\n')
    assert "by hand" in host.finding("k0s-dropin-rejected").blocked_reason


def test_no_revert_to_a_drop_in_that_k0s_rejects(host):
    k0s(host, **{"50-gpunode": "version = 2\n" + handler(2, RUNTIME)})
    applied_by_a_run(host)
    with pytest.raises(RefusalError, match="it rejects"):
        host.session().plan_revert()


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({K0S_ROOT: f"{MARKER}version = 2\n"}, 2),
        ({K0S_ROOT: f"{MARKER}version = 3\n"}, 3),
        ({f"{DROP_INS}/mirror.toml": "version = 3\n"}, 3),
    ],
)
def test_a_tree_of_files_goes_there_and_back(tree, files, version):
    for path, text in files.items():
        tree.write(path, text)
    before = tree.contents()
    tree.apply()
    assert "nvidia" in runtimes(tree.read(OURS), version) and tree.plan().is_empty
    tree.revert()
    assert tree.contents() == before


def test_the_version_is_not_guessed_in_a_tree(tree):
    assert "cannot tell which config version" in tree.finding(MISSING, runtimes="k0s").blocked_reason
    assert not tree.plan().host.installed


def test_behind_a_script_the_running_flags_count(host):
    k0s(host).write(f"/etc/systemd/system/{WORKER}", "[Service]\nExecStart=/opt/start-k0s\n")
    add_process(host, "k0s", 7, "/usr/local/bin/k0s", WORKER, **{"data-dir": "/srv/k0s"})
    assert hows(host.plan()) == {WORKER: "watch"}
    host.state["processes"][-1]["flags"]["cri-socket"] = "remote:unix:///run/crio/crio.sock"
    assert not host.plan().host.engines
