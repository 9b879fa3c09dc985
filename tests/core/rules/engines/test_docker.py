import pytest

from gpunode.formats import json
from gpunode.onhost.engines import docker_settings
from gpunode.plan import request
from gpunode.plan.changes.restarts import Restarts
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME
from tests.support.software.docker import DAEMON_JSON, WITH_NVIDIA, answers, docker

INVALID = "docker-daemon-config-invalid"
SNAP = "snap.docker.dockerd.service"


def how(plan):
    return {unit: restart.how for unit, restart in plan.restarts.items()}


def test_the_runtime_is_added_by_a_reload_that_needs_no_permission(host):
    plan = docker(host).pod("web", namespace="moby").plan(default_runtime=True)
    assert json.parse(plan.files[DAEMON_JSON].after) == {
        "runtimes": {"nvidia": {"path": RUNTIME}},
        "default-runtime": "nvidia",
    }
    assert (how(plan), plan.disruptions) == ({"docker.service": "reload"}, [])
    assert plan.files[DAEMON_JSON].validator == (
        "{unit}",
        "docker.service",
        "--validate",
        "--config-file",
        "{}",
    )


def test_docker_20_is_not_asked_to_validate(host):
    assert docker(host, version="20.10.24").plan().files[DAEMON_JSON].validator == ()


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ('{"runtimes": {"nvidia": {"args": [], "path": "nvidia-container-runtime"}}}', []),
        (f'{{"runtimes": {{"nvidia": {{"Path": "{RUNTIME}"}}}}, "runtimes": {{}}}}', []),
        (None, [("add-runtime+", f"nvidia={RUNTIME}\n")]),
        # Docker adds these two up; it is no clash.
        (WITH_NVIDIA, [("add-runtime+", "crun=/usr/bin/crun\n")]),
    ],
)
def test_a_runtime_declared_in_any_valid_way_is_left_alone(host, config, flags):
    assert docker(host, config, flags, nvidia=RUNTIME).rules() == set()


def test_the_file_that_the_daemon_was_given_is_edited(host):
    plan = docker(host, flags=[("config-file", "/srv/d.json")]).write("/srv/d.json", "{}").plan()
    assert list(plan.files) == ["/srv/d.json"]


def test_a_missing_binary_is_repointed_in_the_files_own_spelling(host):
    plan = docker(host, '{"runtimes": {"nvidia": {"Path": "/gone"}}}', nvidia="/gone").plan()
    assert plan.files[DAEMON_JSON].after == f'{{"runtimes": {{"nvidia": {{"Path": "{RUNTIME}"}}}}}}'


@pytest.mark.parametrize("flag", ["add-runtime+", "authorization-plugin"])
def test_a_flag_that_a_reload_would_drop_calls_for_a_restart(host, flag):
    docker(host, flags=[(flag, "x=/bin/x")], names={"id-of-web": "web"}).pod("web", namespace="moby")
    blocked_reason = host.finding("runtime-not-registered").blocked_reason
    assert (
        f"would drop --{flag.rstrip('+')}" in blocked_reason
        and "stops its containers: docker/web" in blocked_reason
    )
    assert how(host.plan(allow="disrupt")) == {"docker.service": "restart"}
    # The daemon that starts kills them unless it has live-restore too.
    assert answers(host, live_restore=True).plan().is_empty
    assert how(host.write(DAEMON_JSON, '{"live-restore": true}').plan()) == {"docker.service": "restart"}


def test_a_daemon_that_runs_but_gives_no_status_is_never_restarted(host):
    docker(host).pod("web", namespace="moby")
    host.answers["docker:/docker.service"] = {"error": "dockerd listens on no Unix socket"}
    assert (
        "runs but does not report its status"
        in host.finding("runtime-not-registered", allow="disrupt").blocked_reason
    )
    assert host.plan(allow="disrupt").is_empty


@pytest.mark.parametrize("namespace", ["moby", "moby-165536.165536"])
def test_containers_that_outlived_their_daemon_are_not_stopped_without_permission(host, namespace):
    docker(host).state["processes"].clear()
    host.unit_state["active"] = "failed"
    assert how(host.plan()) == {"docker.service": "restart"}
    blocked_reason = host.pod("web", namespace=namespace).finding("runtime-not-registered").blocked_reason
    assert "stops its containers: default/web/main" in blocked_reason
    assert how(host.write(DAEMON_JSON, '{"live-restore": true}').plan()) == {"docker.service": "restart"}


def test_someone_elses_nvidia_default_is_not_loaded_without_permission_even_if_it_is_wanted(host):
    docker(host, nvidia=RUNTIME).start_now()
    host.write(DAEMON_JSON, WITH_NVIDIA.replace("{", '{"default-runtime": "nvidia", ', 1))
    assert (
        "a rollback cannot undo"
        in host.finding("runtime-restart-pending", default_runtime=True).blocked_reason
    )
    assert how(host.write(DAEMON_JSON, WITH_NVIDIA).plan(default_runtime=True)) == {
        "docker.service": "reload"
    }


def test_a_rollback_is_told_how_to_make_a_rejected_file_load(host):
    docker(host, '{"data-root": "/a", "icc": "true"}', [("data-root", "/a")])
    (restart,) = request.for_change(host.plan())["plan"]["restarts"]
    before = restart["as_before"]["unset"]
    assert (before["mends"], before["remove"]) == ({"icc": True}, ["data-root"])


def test_a_restart_that_takes_docker_with_it_comes_before_dockers_reload(host):
    plan = docker(host.containerd()).plan(runtimes="docker,containerd")
    plan.update(restarts=Restarts(dict(sorted(plan.restarts.items(), reverse=True))))
    plan.host.snapshot.units["containerd.service"].restarts_with_it.append("docker.service")
    units = [restart["unit"] for restart in request.for_change(plan)["plan"]["restarts"]]
    assert units == ["containerd.service", "docker.service"]


def test_a_default_taken_out_by_hand_needs_a_restart_and_ours_is_spelled_out(host):
    docker(host, WITH_NVIDIA, default="nvidia", nvidia=RUNTIME)
    assert (
        "would keep the settings that were removed"
        in host.finding("runtime-restart-pending", default_runtime=False).blocked_reason
    )
    plan = host.write(DAEMON_JSON, WITH_NVIDIA.replace("{", '{"default-runtime": "nvidia", ', 1)).plan(
        default_runtime=False
    )
    assert '"default-runtime": "runc"' in plan.files[DAEMON_JSON].after
    assert how(plan) == {"docker.service": "reload"}


INFO = {
    "Debug": False,
    "LiveRestoreEnabled": False,
    "Labels": None,
    "Plugins": {},
    "Runtimes": {},
    "DockerRootDir": "/var/lib/docker",
    "CgroupDriver": "systemd",
    "LoggingDriver": "json-file",
    "Driver": "overlay2",
    "RegistryConfig": {},
    "ServerVersion": "26.1.5",
}


@pytest.mark.parametrize(
    ("more", "keys"),
    [
        ('"log-driver": "local"', []),
        ('"live-restore": false', []),
        ('"live-restore": true', ["live-restore"]),
        ('"authorization-plugins": ["opa"]', ["authorization-plugins"]),
        ('"registry-mirrors": ["https://mirror"]', ["registry-mirrors"]),
        ('"default-shm-size": "1G"', ["default-shm-size"]),
    ],
)
def test_what_a_reload_would_load(more, keys):
    written = docker_settings.parse(WITH_NVIDIA.replace("{", "{" + more + ", ", 1))
    assert docker_settings.differing(written, INFO, is_reload=True) + docker_settings.unseen(written) == keys


@pytest.mark.parametrize("needs_permission", [False, True])
def test_a_reload_needs_permission_only_if_it_would_load_someone_elses_change(host, needs_permission):
    docker(host).start_now().write(DAEMON_JSON, WITH_NVIDIA)
    host.answers["docker:/docker.service"]["facts"]["has_loaded_its_file"] = not needs_permission
    blocked_reason = host.finding("runtime-restart-pending").blocked_reason
    assert ("Reloading docker.service also loads" in (blocked_reason or "")) == needs_permission


@pytest.mark.parametrize(
    ("config", "flags", "version", "evidence"),
    [
        ('{"hosts": ["tcp://0.0.0.0:2376"]}', [], "26.1.5", "hosts is set both in"),
        ('{"log-opts": {}}', [("log-opt", "")], "26.1.5", "by the service's --log-opt"),
        ('{"data-root": "/a"}', [("data-root", "/b")], "26.1.5", "data-root is set both"),
        ('{"default-runtime": "kata"}', [], "26.1.5", "kata, is not declared"),
        ('{"runtimes": {"runc": {"path": "x"}}}', [], "26.1.5", "reserved"),
        ('{"runtimes": {"crun": {}}}', [], "26.1.5", "has no path"),
        ("\ufeff{}", [], "20.10.24", "byte-order mark"),
        ("\n", [], "20.10.24", "which is empty"),
    ],
)
def test_what_keeps_dockerd_from_starting_is_named_and_nothing_is_built_on_it(
    host, config, flags, version, evidence
):
    docker(host, config, flags, version)
    assert evidence in host.finding(INVALID).evidence
    assert host.plan().is_empty


@pytest.mark.parametrize(
    ("config", "flags", "after"),
    [
        ('{"data-root": "/a"}', [("data-root", "/a")], {}),
        ('{"live-restore": true}', [("live-restore", "")], {}),
        ('{"live-restore": "true"}', [], {"live-restore": True}),
    ],
)
def test_a_mere_duplicate_and_a_quoted_switch_are_fixed(host, config, flags, after):
    plan = docker(host, config, flags).plan()
    assert json.parse(plan.files[DAEMON_JSON].after) == {**after, **json.parse(WITH_NVIDIA)}
    assert host.plan(skip=INVALID).is_empty


def test_a_default_that_a_flag_sets_is_not_repeated_in_the_file(host):
    docker(host, WITH_NVIDIA, [("default-runtime", "runc")], nvidia=RUNTIME)
    assert (
        "Change the flag" in host.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason
    )


@pytest.mark.parametrize(
    "config", ['{"runtimes": []}x', '{"runtimes": {"nvidia": "x"}}', '{"default-runtime": 1}']
)
def test_a_file_of_the_wrong_shape_is_left_alone(host, config):
    assert docker(host, config).rules() == {"config-file-invalid"}


def test_the_containerd_under_docker_is_left_alone_unless_a_kubelet_may_use_it(host):
    docker(host.containerd())
    assert list(host.plan().files) == [DAEMON_JSON]
    assert list(host.plan(runtimes="containerd").files) == [CONTAINERD_CONFIG]
    host.write("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n")
    assert how(host.plan()) == {"containerd.service": "restart", "docker.service": "reload"}


def test_k3s_and_docker_on_one_host_are_both_served(host):
    docker(host.k3s())
    assert how(host.plan()) == {"k3s.service": "restart", "docker.service": "reload"}
    assert how(host.plan(runtimes="docker")) == {"docker.service": "reload"}


def test_a_rootless_daemon_is_named_and_never_taken_for_the_systems(host):
    docker(host, uid=1000)
    assert "User 1000 runs a rootless dockerd" in host.finding("docker-wrong-daemon").evidence
    assert (host.rules(), host.plan().is_empty) == ({"docker-wrong-daemon"}, True)
    assert how(docker(host).plan()) == {"docker.service": "reload"}


def test_the_snap_is_named_and_left_to_configure_itself(host):
    docker(host, unit=SNAP)
    assert (host.finding("docker-wrong-daemon").severity, host.plan().is_empty) == ("error", True)
    answers(host, SNAP, nvidia="/snap/docker/1/usr/bin/nvidia-container-runtime")
    assert host.report().status == "healthy"
    assert "both as a snap and natively" in docker(host).finding("docker-wrong-daemon").evidence


def test_a_password_in_a_url_with_escaped_slashes_stays_on_the_host(host):
    plan = docker(host, r'{"registry-mirrors": ["https:\/\/me:hunter2@mirror"]}').plan()
    assert "hunter2" not in plan.host.snapshot.model_dump_json()
    assert "nvidia" in plan.files[DAEMON_JSON].after


def test_dockers_own_containerd_file_is_one_finding_where_containerd_is_asked_for(host):
    assert host.containerd('disabled_plugins = ["cri"]\n').rules(runtimes="containerd") == {
        "cri-plugin-disabled"
    }
