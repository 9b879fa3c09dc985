import pytest

from tests.support.hosts import OPERATOR, RUNTIME
from tests.support.software.rancher import RKE2_CONFIG, RKE2_DIRECTORY, rke2, with_unit_states

DROP_IN = f"{RKE2_CONFIG}.d/zz-gpunode.yaml"
STOPPED = {"active": "inactive"}


@pytest.mark.parametrize("role", ["server", "agent"])
@pytest.mark.parametrize(
    ("prefix", "directory"),
    [
        ("/usr/local", "/usr/local/lib/systemd/system"),
        ("/usr", "/usr/lib/systemd/system"),
        ("/opt/rke2", "/etc/systemd/system"),
    ],
)
def test_the_unit_that_runs_is_restarted_whatever_the_install(host, role, prefix, directory):
    for unit_role in ("server", "agent"):
        rke2(host, unit_role, prefix=prefix, directory=directory)
    with_unit_states(host, {f"rke2-{'agent' if role == 'server' else 'server'}": {"active": "failed"}})
    plan = host.plan()
    assert (plan.files, list(plan.restarts), host.requests) == ({}, [f"rke2-{role}.service"], 1)
    assert str(plan.host.engines[0].release.version) == "1.33.5"
    is_server = role == "server"
    assert (plan.host.is_control_plane, plan.host.may_have_peers) == (is_server, is_server)
    assert ["static pods" in notice for notice in plan.notices] == [True] * is_server
    assert host.runs(nvidia=RUNTIME).plan().is_empty


def test_an_install_that_nobody_enabled_is_not_in_use(host):
    rke2(host).unit_state.update(STOPPED)
    assert host.rules() == {"runtime-not-found"}
    assert host.plan(runtimes="rke2", default_runtime=True).files.keys() == {DROP_IN}


@pytest.mark.parametrize(
    "files",
    [
        {"/etc/default/rke2-agent": "RKE2_DATA_DIR=/srv/r\nK3S_DATA_DIR=/loses\n"},
        {"/etc/default/rke2-agent": "RKE2_DATA_DIR=/loses\n", RKE2_CONFIG: "data-dir: /srv/r\n"},
        {"/etc/default/rke2-agent": "RKE2_CONFIG_FILE=/etc/r.yaml\n", "/etc/r.yaml": "data-dir: /srv/r"},
        {f"{RKE2_CONFIG}.d/50-rancher.yaml": '{\n  "data-dir": "/srv/r",\n  "token": "hunter2"\n}'},
        {RKE2_CONFIG: "\ufeff# café\r\ndata-dir: '/srv/r'\r\n", f"{RKE2_CONFIG}.d/empty.yaml": ""},
    ],
)
def test_the_data_dir_is_found_in_one_read(host, files):
    rke2(host.operator(), "agent", "1.30.4").write("/srv/r/agent/etc/containerd/config.toml", "")
    for path, text in files.items():
        host.write(path, text)
    plan = host.plan()
    assert (list(plan.files), host.requests) == (["/srv/r/agent/etc/containerd/config.toml.tmpl"], 1)
    assert "hunter2" not in plan.host.snapshot.model_dump_json()


def test_a_latin_1_comment_in_its_settings_is_named(host):
    rke2(host).write(RKE2_CONFIG, b"debug: true\n# caf\xe9\n")
    evidence = host.finding("config-file-invalid").evidence
    assert evidence.startswith(f"{RKE2_CONFIG}:2: ") and "not UTF-8" in evidence
    assert host.plan().is_empty


@pytest.mark.parametrize(
    ("environment", "needs_template"),
    [("", False), ("PATH=/opt/bin:/usr/bin", False), ("PATH=$PATH", True), ("PATH=$PATH:/opt/bin", True)],
)
def test_detection_goes_by_the_path_that_systemd_gives(host, environment, needs_template):
    rke2(host).write("/etc/default/rke2-server", environment)
    assert list(host.plan().files) == ([f"{RKE2_DIRECTORY}/config-v3.toml.tmpl"] if needs_template else [])


@pytest.mark.parametrize(("version", "works"), [("1.28.4", False), ("1.28.5", True)])
def test_the_default_goes_into_a_drop_in_where_the_release_has_the_option(host, version, works):
    assert (DROP_IN in rke2(host, version=version).plan(default_runtime=True).files) == works


def test_the_operators_toolkit_gives_both_handlers(host):
    (restart,) = rke2(host.operator()).plan().restarts.values()
    assert restart.handlers.keys() == {"nvidia", "nvidia-cdi"}
    assert restart.log == "/var/lib/rancher/rke2/agent/containerd/containerd.log"
    assert host.plan().host.toolkits[0].directory == OPERATOR


@pytest.mark.parametrize(
    ("config", "has_pods"),
    [
        ("docker: true", True),
        ("container-runtime-endpoint: /run/x.sock", False),
        ("disable-agent: true", False),
    ],
)
def test_rke2_has_no_docker_option_but_can_hand_its_pods_on(host, config, has_pods):
    assert bool(rke2(host).write(RKE2_CONFIG, config).plan().restarts) == has_pods


@pytest.mark.parametrize("name", ["runc", "Nvidia", "kata", "nvidia-cdi"])
def test_a_default_that_it_will_not_detect_is_named_and_forbids_the_restart(host, name):
    rke2(host).write(RKE2_CONFIG, f"default-runtime: {name}\n")
    assert f"makes {name} the default" in host.finding("k3s-default-runtime-undetected").evidence
    assert "so will not start" in host.finding("runtime-restart-pending").blocked_reason
    for fine in ("nvidia", "crun", ""):
        assert host.write(RKE2_CONFIG, f"default-runtime: {fine}\n").rules() == {"runtime-restart-pending"}


def test_its_containerd_is_no_engine_of_its_own(host):
    inner = {"pid": 8, "name": "containerd", "program": "/var/lib/rancher/rke2/data/v/bin/containerd"}
    flags = {"c": f"{RKE2_DIRECTORY}/config.toml"}
    host.state["processes"] = [{**inner, "folder": "/", "unit": "rke2-server.service", "flags": flags}]
    assert not rke2(host).runs(nvidia=RUNTIME).rules()


@pytest.mark.parametrize(("running", "stopped"), [("k3s", "rke2-server"), ("rke2-server", "k3s")])
@pytest.mark.parametrize("enabled", [False, True])
def test_the_shared_socket_counts_only_for_the_one_that_runs(host, running, stopped, enabled):
    with_unit_states(rke2(host.k3s()), {stopped: {**STOPPED, "enabled": enabled}})
    plan = host.plan(default_runtime=True)
    assert [engine.unit_name for engine in plan.host.engines] == list(plan.restarts) == [f"{running}.service"]
    assert len(plan.files) == 1
    severities = [finding.severity for finding in plan.findings if finding.rule == "k3s-rke2-conflict"]
    assert severities == (["warning"] if enabled else [])


def test_neither_is_restarted_while_the_other_waits_for_the_socket(host):
    with_unit_states(rke2(host.k3s()), {"rke2-server": {"active": "activating"}})
    assert host.finding("k3s-rke2-conflict").severity == "error"
    assert "rke2-server.service runs too" in host.finding("runtime-restart-pending").blocked_reason


def test_a_tree_follows_the_unit_that_is_enabled(tree):
    for role in ("server", "agent"):
        unit = f"[Service]\nEnvironment=RKE2_CONFIG_FILE=/etc/{role}.yaml\nExecStart=/usr/bin/rke2 {role}\n"
        tree.write(f"/usr/lib/systemd/system/rke2-{role}.service", unit)
    tree.write("/etc/systemd/system/multi-user.target.wants/rke2-agent.service", "")
    assert "/etc/agent.yaml.d/zz-gpunode.yaml" in tree.program(RUNTIME).plan(default_runtime=True).files


def test_a_tree_with_only_its_settings_goes_there_and_back(tree):
    original = tree.program(RUNTIME).write(RKE2_CONFIG, "").contents()
    assert tree.apply(default_runtime=True).status == "changed"
    assert tree.read(DROP_IN).endswith("\ndefault-runtime: nvidia\n")
    assert tree.plan(default_runtime=True).is_empty
    tree.revert()
    assert tree.contents() == original
