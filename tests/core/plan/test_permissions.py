"""What needs `gpu_allow=disrupt`, and what a plan says of workloads."""

import pytest

from gpunode.errors import RefusalError
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, OPERATOR, RUNTIME, TOOLKIT_CONFIG, V2, Tree
from tests.support.reports import shown

DROP_INS = "/etc/containerd/conf.d"
IMPORTING = f'version = 2\nimports = ["{DROP_INS}/*.toml"]\n'
HANDLER = f'[{V2}.containerd.runtimes.nvidia]\nruntime_type = "io.containerd.runc.v2"\n'
HANDLER += f'options.BinaryName = "{RUNTIME}"\n'
K3S_SOCKET = "/run/k3s/containerd/containerd.sock"


@pytest.mark.parametrize(
    "path",
    [
        CONTAINERD_CONFIG,
        f"{DROP_INS}/old.toml",
        f"{DROP_INS}/new.toml",
        "/usr/bin/containerd",
        "/etc/systemd/system/containerd.service",
        "/etc/systemd/system/containerd.service.d/new.conf",
    ],
)
def test_an_input_newer_than_containerd_is_listed_and_needs_permission(host, path):
    host.containerd(IMPORTING).write(f"{DROP_INS}/old.toml", "").program("/usr/bin/containerd").start_now()
    assert host.report().restarts[0].also_loads == []
    host.write(path, (host.read(path) if host.path(path).exists() else "") + "\n# waiting\n")
    blocked_reason = host.finding("runtime-not-registered").blocked_reason
    assert f"a rollback cannot undo: {path}." in blocked_reason and "gpu_allow=disrupt" in blocked_reason
    assert host.plan().is_empty
    (restart,) = host.report(allow="disrupt").restarts
    assert (restart.also_loads, restart.stops_workloads) == ([path], False)


@pytest.mark.parametrize(
    "path",
    [
        "/etc/rancher/k3s/config.yaml",
        "/etc/rancher/k3s/config.yaml.d/10-new.yaml",
        "/etc/rancher/k3s/registries.yaml",
        f"{K3S_DIRECTORY}/config-v3.toml.tmpl",
        "/etc/k3s.env",
        "/usr/local/bin/k3s",
    ],
)
def test_an_input_newer_than_k3s_needs_permission_but_no_drain(host, path):
    host.k3s(lines="EnvironmentFile=-/etc/k3s.env").start_now()
    host.write(path, '{{ template "base" . }}' if path.endswith("tmpl") else "")
    assert path in host.finding("runtime-restart-pending").blocked_reason
    plan = host.plan(allow="disrupt")
    assert (list(plan.restarts), plan.drains) == (["k3s.service"], False)


def test_what_k3s_writes_itself_and_a_new_toolkit_are_not_waiting_inputs(host):
    host.k3s().start_now().write(f"{K3S_DIRECTORY}/config.toml", "# rendered\n").program(RUNTIME)
    assert list(host.plan().restarts) == ["k3s.service"]


def test_a_removed_drop_in_waits_too(host):
    host.containerd(IMPORTING).write(f"{DROP_INS}/old.toml", "").start_now()
    host.path(f"{DROP_INS}/old.toml").unlink()
    assert host.report(allow="disrupt").restarts[0].also_loads == [DROP_INS]


@pytest.mark.parametrize("was_edited", [False, True])
def test_our_own_writes_neither_wait_nor_hide_an_edit_that_does(host, was_edited):
    drop_in = f"{DROP_INS}/cri.toml"
    host.containerd(IMPORTING).write(drop_in, f"[{V2}]\nsandbox_image = 'a'\n").start_now()
    if was_edited:
        host.write(drop_in, f"[{V2}]\nsandbox_image = 'b'\n")
    for step in (Tree(host.root).apply, Tree(host.root).revert):
        assert step().status == "changed"
        assert host.report(allow="disrupt").restarts[0].also_loads == [drop_in] * was_edited


def test_an_engine_that_is_down_has_nothing_to_lose(host):
    host.containerd().start_now().write(CONTAINERD_CONFIG, "version = 2\n# fixed\n")
    host.live, host.unit_state["active"] = {"error": "Connection refused"}, "failed"
    assert list(host.plan().restarts) == ["containerd.service"]


def test_a_plan_says_which_workloads_a_restart_stops(host):
    host.containerd().pod("web").pod("elsewhere", socket=K3S_SOCKET)
    assert shown(host.report()).endswith("No workload stops.")
    host.unit_state["kill_mode"] = "mixed"
    assert (
        "KillMode=mixed: default/web/main. gpunode needs"
        in host.finding("runtime-not-registered").blocked_reason
    )
    report = host.report(allow="disrupt")
    assert report.restarts[0].stops_workloads
    assert report.disruptions[0].workloads == ["default/web/main"]


def test_a_kubelets_host_is_drained_or_refused(host):
    host.k3s().unit_state["kill_mode"] = "control-group"
    everything_needed = host.finding("runtime-restart-pending").blocked_reason
    assert all(
        word in everything_needed for word in ("gpu_allow=disrupt", "gpu_kubeconfig", "gpu_drain=false")
    )
    assert host.plan(allow="disrupt").is_empty
    plan = host.plan(allow="disrupt", drain=False)
    assert (list(plan.restarts), plan.drains) == (["k3s.service"], False)


@pytest.mark.parametrize(
    ("settings", "stranded"),
    [
        ({"device_list_strategy": "volume-mounts", "fix": "device-list-strategy-mismatch"}, ["by-variable"]),
        ({"device_list_strategy": "volume-mounts", "toolkit_config": {"disable-require": True}}, []),
        ({"toolkit_config": {"accept-nvidia-visible-devices-as-volume-mounts": False}}, ["by-mount"]),
        ({"toolkit_config": {"nvidia-container-runtime.log-level": "debug"}}, []),
    ],
)
def test_a_toolkit_flag_that_strands_containers_needs_permission(host, settings, stranded):
    host.containerd("version = 2\n" + HANDLER).runs(nvidia=RUNTIME)
    host.write(TOOLKIT_CONFIG, "accept-nvidia-visible-devices-as-volume-mounts = true\n")
    host.pod("by-variable", ["envvar"]).pod("by-mount", ["volume-mounts"]).pod(
        "both", ["envvar", "volume-mounts"]
    )
    host.pod("plain").pod("privileged", ["envvar"], privileged=True)
    host.pod("operators", ["envvar"], toolkit=f"{OPERATOR}/nvidia-container-runtime")
    assert host.plan(**settings).is_empty == bool(stranded)
    report = host.report(allow="disrupt", **settings)
    assert [name for edit in report.disruptions for name in edit.workloads] == [
        f"default/{name}/main" for name in stranded
    ]


def test_going_back_to_runc_strands_the_pods_that_name_no_handler(host):
    config = f'version = 2\n[{V2}.containerd]\ndefault_runtime_name = "nvidia"\n' + HANDLER
    host.containerd(config).runs("nvidia", nvidia=RUNTIME).pod("named", ["envvar"])
    assert not host.plan(default_runtime=False).is_empty
    host.pod("unnamed", ["envvar"], handler="")
    blocked_reason = host.finding("default-runtime-unwanted", default_runtime=False).blocked_reason
    assert "next start: default/unnamed/main. gpunode needs" in blocked_reason


@pytest.mark.parametrize(
    ("command", "config", "notice"),
    [
        ("server", "", "pauses the cluster's only API server"),
        ("server --cluster-init", "", "If it is the only one"),
        ("server --datastore-endpoint mysql://k3s:hunter2@db", "", "If it is the only one"),
        ("server", "server: https://first:6443", "If it is the only one"),
        ("agent --docker=false --server https://first:6443", "", None),
    ],
)
def test_a_plan_says_when_the_api_pauses(host, command, config, notice):
    host.k3s(command=command).write("/etc/rancher/k3s/config.yaml", config)
    notices = host.report().notices
    assert [notice in text for text in notices] == ([True] if notice else [])
    assert "hunter2" not in host.plan().host.snapshot.model_dump_json()


def test_a_flag_with_no_value_does_not_take_a_token_along(host):
    assert (
        "hunter2"
        not in host.k3s(command="agent --docker --token=hunter2").plan().host.snapshot.model_dump_json()
    )


def test_only_a_default_that_goes_with_the_operator_gets_the_warning(host):
    def warns(**settings):
        return any("goes away with the GPU Operator" in notice for notice in host.report(**settings).notices)

    host.k3s()
    assert not warns(default_runtime=True)
    host.operator()
    assert warns(default_runtime=True)
    assert not warns()


K3S_DROP_IN = "/etc/rancher/k3s/config.yaml.d/zz-gpunode.yaml"
NVIDIA_DEFAULT = f'version = 2\n[{V2}.containerd]\ndefault_runtime_name = "nvidia"\n' + HANDLER


def test_no_restart_counts_on_a_fix_that_is_withheld(host):
    host.k3s("1.30.4").write(K3S_DROP_IN, "default-runtime: nvidia\n").runs("nvidia", nvidia=RUNTIME)
    host.program("/opt/bin/nvidia-container-runtime").path(RUNTIME).unlink()
    assert list(host.plan(default_runtime=False).restarts) == ["k3s.service"]
    settings = {"default_runtime": False, "skip": "default-runtime-unwanted"}
    assert not host.plan(**settings).restarts
    assert (
        "k3s will not detect that runtime"
        in host.finding("runtime-not-registered", **settings).blocked_reason
    )


def test_a_restart_that_only_loads_a_plain_default_strands_pods_too(host):
    host.k3s().runs("nvidia", nvidia=RUNTIME).pod("unnamed", ["envvar"], handler="", socket=K3S_SOCKET)
    blocked_reason = host.finding("runtime-restart-pending", default_runtime=False).blocked_reason
    assert "default/unnamed/main" in blocked_reason and "gpu_kubeconfig" in blocked_reason
    (disruption,) = host.report(default_runtime=False, allow="disrupt", drain=False).disruptions
    assert disruption.workloads == ["default/unnamed/main"]


@pytest.mark.parametrize("damage", ["binary", "toolkit"])
def test_a_revert_to_a_default_that_starts_no_container_needs_permission(host, damage):
    host.containerd(NVIDIA_DEFAULT)
    if damage == "binary":
        Tree(host.root).apply(default_runtime=False)
        host.runs(nvidia=RUNTIME).path(RUNTIME).unlink()
    else:
        host.write(TOOLKIT_CONFIG, 'disable-require = "false"\n').runs("nvidia", nvidia=RUNTIME)
        Tree(host.root).apply()
    with pytest.raises(RefusalError, match="containerd could not start any container"):
        host.session().plan_revert()
    assert host.session(allow="disrupt").plan_revert().files


@pytest.mark.parametrize("state", ["active", "inactive"])
def test_a_revert_never_brings_back_what_k3s_cannot_start_on(host, state):
    host.k3s().write(K3S_DROP_IN, "default-runtime: nvidia\n")
    Tree(host.root).apply(default_runtime=False)
    host.path(RUNTIME).unlink()
    host.unit_state.update(active=state, enabled=True)
    with pytest.raises(RefusalError, match="k3s will not detect that runtime"):
        host.session(default_runtime=False, allow="disrupt").plan_revert()


@pytest.mark.parametrize(("running", "restarts"), [("nvidia", ["k3s.service"]), ("runc", [])])
def test_with_the_files_already_back_a_revert_goes_by_what_runs(host, running, restarts):
    Tree(host.k3s().root).apply(default_runtime=True)
    host.path(K3S_DROP_IN).unlink()
    host.start_now().runs(running, nvidia=RUNTIME)
    assert list(host.session().plan_revert().restarts) == restarts


def test_a_removed_unit_drop_in_waits_and_an_unread_one_forbids_the_restart(host):
    directory = "/etc/systemd/system/containerd.service.d"
    host.containerd().write(f"{directory}/proxy.conf", "").start_now().path(
        f"{directory}/proxy.conf"
    ).unlink()
    assert (
        f"a file that was added to or removed from {directory}."
        in host.finding("runtime-not-registered").blocked_reason
    )
    assert host.plan(allow="disrupt").restarts
    host.unit_state["needs_reload"] = True
    assert "systemd has not read" in host.finding("runtime-not-registered", allow="disrupt").blocked_reason
