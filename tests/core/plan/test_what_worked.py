"""No apply or revert takes away a way of getting a GPU, or a value that someone chose, without a word."""

import json

import pytest

from gpunode.errors import RefusalError
from gpunode.onhost.journal import journal
from gpunode.onhost.system import sysctl
from gpunode.plan.revert.relapses import FIXES_OF
from gpunode.rules.registry import host_rules
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG
from tests.support.kernels import KernelHost
from tests.support.software import cdi
from tests.support.software.docker import DAEMON_JSON, WITH_NVIDIA, docker
from tests.support.software.toolkit import HOOK, configured, released, toolkit

ENVVAR = "accept-nvidia-visible-devices-envvar-when-unprivileged"
MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
STRATEGY = "device-list-strategy-mismatch"
BY_VARIABLE = {"env": ["TOKEN=hunter2", "NVIDIA_VISIBLE_DEVICES=all"]}
BY_FLAG = {"Runtime": "runc", "DeviceRequests": [{"Driver": "", "Count": -1, "Capabilities": [["gpu"]]}]}


def stopped(host, name, root="/var/lib/docker", env=None, mounts=(), labels=None, **host_config):
    config = {
        "ID": f"id-of-{name}",
        "Name": f"/{name}",
        "Config": {"Env": env, "Labels": labels},
        "MountPoints": {place: {"Source": "/dev/null"} for place in mounts},
    }
    host.write(f"{root}/containers/id-of-{name}/config.v2.json", json.dumps(config))
    return host.write(
        f"{root}/containers/id-of-{name}/hostconfig.json", json.dumps({"Runtime": "nvidia", **host_config})
    )


def named(plan):
    return [name for edit in plan.disruptions for name in edit.workloads]


@pytest.fixture
def with_docker(host):
    released(host, "1.20.0").program(HOOK).write(TOOLKIT_CONFIG, f"{MOUNTS} = true\n")
    return docker(host, WITH_NVIDIA, nvidia=RUNTIME)


def test_volume_mounts_leave_the_variable_on_until_it_is_asked_to_go(host):
    host.k3s().runs(nvidia=RUNTIME)
    plan = host.write_plan(device_list_strategy="volume-mounts")
    assert ENVVAR not in host.read(TOOLKIT_CONFIG) and not plan.changes.given_up
    advice = host.finding(STRATEGY, device_list_strategy="volume-mounts")
    assert (advice.severity, f"gpu_fix={STRATEGY}" in advice.blocked_reason) == ("advice", True)

    plan = host.write_plan(device_list_strategy="volume-mounts", fix=STRATEGY)
    assert f"{ENVVAR} = false" in host.read(TOOLKIT_CONFIG)
    assert plan.changes.given_up == (("k3s.service", "envvar"),)
    assert any(
        "no GPU to containers that are unprivileged and request GPUs with NVIDIA_" in notice
        for notice in plan.notices
    )


@pytest.mark.parametrize(
    ("key", "hit"), [(ENVVAR, ["by-flag", "by-variable"]), (MOUNTS, ["by-mount"])], ids=["envvar", "mounts"]
)
def test_an_apply_waits_for_the_stopped_containers_that_need_what_it_turns_off(with_docker, key, hit):
    host = stopped(stopped(with_docker, "by-variable", **BY_VARIABLE), "by-flag", **BY_FLAG)
    stopped(host, "by-mount", mounts=["/var/run/nvidia-container-devices/0"])
    stopped(stopped(host, "plain"), "privileged", Privileged=True, **BY_VARIABLE)
    stopped(host, "cuda-image-under-runc", Runtime="runc", **BY_VARIABLE)
    held = host.plan(toolkit_config={key: False})
    assert held.is_empty and not held.changes.given_up and ", ".join(hit) in held.findings[0].blocked_reason
    plan = host.plan(toolkit_config={key: False}, allow="disrupt")
    assert plan.files and named(plan) == hit and "hunter2" not in plan.host.snapshot.model_dump_json()


def test_a_setting_that_only_happens_to_end_a_way_needs_permission(with_docker):
    cdi_mode = {"toolkit_config": {"nvidia-container-runtime.mode": "jit-cdi"}}
    assert "`docker run --gpus`" in with_docker.finding("toolkit-config-differs", **cdi_mode).blocked_reason
    assert with_docker.plan(allow="disrupt", **cdi_mode).changes.given_up == (("docker.service", "gpus"),)


def test_going_back_to_runc_gives_up_the_default_and_says_so(host):
    docker(
        host, WITH_NVIDIA.replace("{", '{"default-runtime": "nvidia", ', 1), default="nvidia", nvidia=RUNTIME
    )
    plan = stopped(host, "keeps-its-runtime", **BY_VARIABLE).plan(default_runtime=False)
    assert (plan.changes.given_up, named(plan)) == ((("docker.service", "default"),), [])
    assert plan.notices == [
        "After this change, Docker gives no GPU to containers that use the default runtime."
    ]


def test_a_trees_default_does_not_count_as_fixed_by_a_handler_whose_binary_is_missing(tree):
    report = tree.write(DAEMON_JSON, '{"default-runtime": "nvidia"}').apply()
    assert report.status == "errors" and tree.read(DAEMON_JSON) == '{"default-runtime": "nvidia"}'


def test_a_plan_that_takes_nothing_away_lists_no_containers(host):
    plan = stopped(docker(host), "old", Runtime="runc").plan(default_runtime=True)
    assert plan.files and plan.host.snapshot.stores == {}


@pytest.mark.parametrize(
    ("daemon", "root"),
    [("{}", "/var/lib/docker"), ('{"data-root": "/srv/d"}', "/srv/d"), ("{}", "/var/lib/docker/1000.1000")],
)
def test_a_revert_waits_for_the_stopped_containers_of_the_runtime_that_it_removes(tree, daemon, root):
    tree.program(RUNTIME).write(DAEMON_JSON, daemon).apply(default_runtime=True)
    stopped(stopped(tree, "no-gpu-at-all", root), "older", root, Runtime="runc")
    with pytest.raises(RefusalError, match=r"next start: no-gpu-at-all\. .*gpu_allow=disrupt"):
        tree.revert()
    assert tree.revert(allow="disrupt").status == "changed"


def test_a_revert_waits_for_the_podman_containers_of_the_spec_that_it_removes(tree):
    tree.program("/usr/bin/podman").write(TOOLKIT_CONFIG, "").write("/etc/cdi/other.yaml", "").apply(
        toolkit_config={"disable-require": False}
    )
    state = json.loads(tree.read(journal.STATE))
    store = "/home/ada/.local/share/containers/storage/overlay-containers"
    tree.write(
        f"{store}/containers.json", json.dumps([{"id": name, "names": [name]} for name in ("gpu", "web")])
    )
    for name, mounts in (("gpu", [{"destination": "/usr/lib64/libnvidia-ml.so.550.1"}]), ("web", [])):
        tree.write(f"{store}/{name}/userdata/config.json", json.dumps({"process": {}, "mounts": mounts}))
    made = tree.write(cdi.SAVED, cdi.spec()).plan().host.snapshot.file(cdi.SAVED).sha256
    state["runs"][0]["files"][0].update(
        named=cdi.SAVED, path=cdi.SAVED, before="absent", after=[f"sha256:{made}"], backup=""
    )
    tree.write(journal.STATE, json.dumps(state))
    with pytest.raises(RefusalError, match=r"next start: podman/gpu\."):
        tree.revert()


@pytest.mark.parametrize(
    ("files", "settings", "said"),
    [
        ({CONTAINERD_CONFIG: "version = 2\n"}, {}, "will fail again (runtime-not-registered)"),
        ({TOOLKIT_CONFIG: 'disable-require = "true"\n'}, {}, "will fail again (toolkit-config-wrong-type)"),
        ({DAEMON_JSON: '{"debug": "true"}'}, {}, "will fail again (docker-daemon-config-invalid)"),
        (
            {DAEMON_JSON: WITH_NVIDIA},
            {"default_runtime": True},
            "no GPU to containers that use the default runtime",
        ),
        (
            {DAEMON_JSON: WITH_NVIDIA},
            {"device_list_strategy": "volume-mounts"},
            "that request GPUs with volume mounts",
        ),
    ],
)
def test_a_reverts_plan_says_what_will_fail_again_without_the_applys_settings(tree, files, settings, said):
    for path, text in {TOOLKIT_CONFIG: "", **files}.items():
        tree.program(RUNTIME).write(path, text)
    assert tree.apply(**settings).applied
    assert said in " ".join(tree.session().plan_revert().notices)


def test_a_revert_that_breaks_nothing_foretells_nothing(tree):
    tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n").write(TOOLKIT_CONFIG, "")
    tree.apply(toolkit_config={"disable-require": False}, only="toolkit-config-differs")
    (notice,) = tree.session().plan_revert().notices
    assert notice.startswith("This undoes")


@pytest.mark.parametrize(
    ("undone", "rule"),
    [
        ({"devices": {"/dev/nvidiactl": None}}, "device-nodes-missing"),
        ({"devices": {"/dev/nvidia-uvm": None}}, "uvm-device-nodes-missing"),
        ({"unloads": ["nvidia"]}, "kernel-module-not-loaded"),
        ({"settings": {sysctl.path_of(sysctl.INSTANCES): ["1024", "128"]}}, "inotify-limit-reached"),
        ({"stops": ["nvidia-fabricmanager.service"]}, "fabric-manager-not-running"),
    ],
)
def test_a_revert_says_so_of_fixes_that_are_not_files(with_docker, undone, rule):
    nothing = {"runs": [{"number": 1, "started": 0}], "files": [], "devices": {}, "restarts": {}, "stops": []}
    stopped(stopped(with_docker, "train", **BY_VARIABLE), "web").state["undo"] = nothing | undone
    plan = with_docker.session(allow="disrupt").plan_revert()
    assert f"will fail again ({rule})" in " ".join(plan.notices)
    assert ("train" in named(plan), "web" in named(plan)) == (rule != "inotify-limit-reached", False)


def test_a_stopped_kind_node_may_hold_the_latest_run(with_docker):
    role, asks = {"io.x-k8s.kind.role": "worker"}, ["/var/run/nvidia-container-devices/all"]
    host = stopped(with_docker, "control-plane", labels=role)
    assert host.session().plan_revert().is_empty
    with pytest.raises(RefusalError, match="kind node worker is stopped"):
        stopped(host, "worker", labels=role, mounts=asks).session().plan_revert()
    assert host.session(runtimes="docker").plan_revert().is_empty


def test_the_rules_of_those_fixes_exist():
    assert set(FIXES_OF.values()) - {None} <= set(host_rules())


def no_cgroups(host):
    return toolkit(host, "1.17.8", no_cgroups=True)


def unused_root(host):
    return toolkit(host.write("/srv/driver/README", ""), mode="cdi", root="/srv/driver")


def inotify_limit(host):
    host = KernelHost(host.root / "kernel").tunable(sysctl.INSTANCES, 10).process(40, instances=9)
    return host.write("/etc/sysctl.d/50-ours.conf", f"{sysctl.INSTANCES} = 10\n")


def kind_host(host, daemon, config):
    docker(host, daemon, default=json.loads(daemon)["default-runtime"], nvidia=RUNTIME)
    worker = {"id": "1d", "name": "worker", "runtime": "nvidia", "asks_for_gpus": True, "has_driver": True}
    host.write(TOOLKIT_CONFIG, config).state["guests"] = [worker]
    return host


def kind_under_runc(host):
    return kind_host(host, WITH_NVIDIA.replace("{", '{"default-runtime": "runc", ', 1), f"{MOUNTS} = true\n")


def kind_without_mounts(host):
    return kind_host(
        host, WITH_NVIDIA.replace("{", '{"default-runtime": "nvidia", ', 1), f"{MOUNTS} = false\n"
    )


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (no_cgroups, "no-cgroups-wrong"),
        (unused_root, "driver-root-wrong"),
        (inotify_limit, "inotify-limit-reached"),
        (kind_under_runc, "kind-host-not-ready"),
        (kind_without_mounts, "kind-host-not-ready"),
    ],
)
def test_a_chosen_value_that_is_not_seen_to_break_work_waits_for_a_request(host, make, rule):
    host = make(host)
    assert f"gpu_fix={rule}" in host.finding(rule).blocked_reason
    assert host.finding(rule, fix=rule).edits


def test_a_value_in_quotes_keeps_its_meaning(host):
    configured(toolkit(host, "1.17.8"), no_cgroups="true").write_plan()
    assert "no-cgroups = true" in host.read(TOOLKIT_CONFIG)


def test_the_pods_strategy_does_not_open_the_variable_on_the_host_of_their_kind_nodes(host):
    config = f"{MOUNTS} = true\n{ENVVAR} = false\n"
    kind_host(host, WITH_NVIDIA.replace("{", '{"default-runtime": "nvidia", ', 1), config)
    assert host.plan(device_list_strategy="envvar").is_empty
