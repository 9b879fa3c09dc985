"""Which file is edited, and when containerd restarts. `programs/` has the real binaries check the edits."""

import pytest

from gpunode.formats import toml
from tests.support.hosts import CONTAINERD_CONFIG, OPERATOR, RUNTIME, V2, V3

DROP_IN = "/etc/containerd/conf.d/cri.toml"
RUNC = f'[{V2}.containerd.runtimes.runc]\nruntime_type = "io.containerd.runc.v2"\n'
IMPORTS = 'version = 2\nimports = ["conf.d/*.toml"]\n'


def with_handler(binary=RUNTIME, key="BinaryName", shim="io.containerd.runc.v2"):
    table = f"{V2}.containerd.runtimes.nvidia"
    return f'version = 2\n{RUNC}[{table}]\nruntime_type = "{shim}"\n[{table}.options]\n{key} = "{binary}"\n'


@pytest.mark.parametrize(("version", "edited"), [("1.7.24", DROP_IN), ("2.1.4", CONTAINERD_CONFIG)])
def test_a_drop_in_is_edited_only_where_it_replaces_the_root(host, version, edited):
    host.containerd(IMPORTS + RUNC, version).write(DROP_IN, f'version = 2\n[{V2}]\nsandbox_image = "x"\n')
    assert list(host.plan().files) == [edited]
    assert host.requests == 1


def test_the_running_daemons_flag_names_the_file(host):
    host.containerd().state["processes"][0]["flags"] = {"config": "/srv/c.toml"}
    host.write("/srv/c.toml", "version = 2\n")
    finding = host.finding("runtime-not-registered")
    assert "in /srv/c.toml" in finding.evidence
    assert f"would start it with {CONTAINERD_CONFIG}" in finding.blocked_reason


@pytest.mark.parametrize(("version", "declared", "table"), [("1.6.20", 2, V2), ("2.3.0", 3, V3)])
def test_a_missing_file_is_rendered(host, version, declared, table):
    host.containerd(None, version).write_plan(default_runtime=True)
    written = toml.parse(host.read(CONTAINERD_CONFIG))
    cri = written["plugins"][table.split('"')[1]]["containerd"]
    assert (written["version"], cri["default_runtime_name"]) == (declared, "nvidia")
    assert cri["runtimes"]["nvidia"]["options"] == {"BinaryName": RUNTIME}
    assert "runc" in cri["runtimes"]


def test_version_4_takes_the_tables_of_version_3(host):
    host.containerd("version = 4\n", "2.3.4").write_plan()
    assert f"[{V3}.containerd.runtimes.nvidia.options]" in host.read(CONTAINERD_CONFIG)


@pytest.mark.parametrize(("release", "table"), [("2.2.7", V3), ("2.3.4", V2)])
def test_2_3_migrates_old_tables_in_a_version_3_file_too(host, release, table):
    host.containerd("version = 3\n" + RUNC, release).write_plan()
    assert f"[{table}.containerd.runtimes.nvidia]" in host.read(CONTAINERD_CONFIG)


def test_two_faults_cost_one_restart(host):
    (restart,) = host.containerd().plan(default_runtime=True).restarts.values()
    assert (restart.unit, restart.handlers, restart.default) == (
        "containerd.service",
        {"nvidia": RUNTIME},
        "nvidia",
    )


def test_a_right_file_that_is_not_loaded_costs_only_a_restart(host):
    plan = host.containerd(with_handler()).plan()
    assert (plan.files, plan.reasons) == ({}, {"containerd.service": ["runtime-restart-pending"]})
    assert host.runs(nvidia=RUNTIME).plan().is_empty


def test_a_handler_that_runs_but_was_lost_from_the_file_costs_no_restart(host):
    plan = host.containerd().runs(nvidia=RUNTIME).plan()
    assert (list(plan.files), plan.restarts) == ([CONTAINERD_CONFIG], {})


def test_a_bare_binary_name_is_a_valid_choice(host):
    assert (
        not host.containerd(with_handler("nvidia-container-runtime"))
        .runs(nvidia="nvidia-container-runtime")
        .rules()
    )


@pytest.mark.parametrize("key", ["BinaryName", "binaryName"])
def test_a_missing_binary_is_repointed_under_the_key_as_spelt(host, key):
    host.operator().containerd(with_handler("/gone", key)).runs(nvidia="/gone")
    assert "may write the old path back" in host.finding("runtime-binary-missing").remedy
    host.write_plan()
    assert host.read(CONTAINERD_CONFIG) == with_handler(f"{OPERATOR}/nvidia-container-runtime", key)


@pytest.mark.parametrize(("setting", "default"), [(None, "nvidia"), (True, "nvidia"), (False, "runc")])
def test_an_unset_default_leaves_the_users_alone(host, setting, default):
    host.containerd(with_handler() + f'[{V2}.containerd]\ndefault_runtime_name = "nvidia"\n')
    host.runs("nvidia", nvidia=RUNTIME).write_plan(default_runtime=setting)
    assert f'default_runtime_name = "{default}"' in host.read(CONTAINERD_CONFIG)


def test_the_operators_drop_in_is_not_edited(host):
    binary = f"{OPERATOR}/nvidia-container-runtime"
    host.operator().containerd(IMPORTS).runs(nvidia=binary)
    host.write("/etc/containerd/conf.d/99-nvidia.toml", with_handler(binary))
    assert (
        "CONTAINERD_SET_AS_DEFAULT"
        in host.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason
    )


@pytest.mark.parametrize(
    ("state", "impact"),
    [
        ({"kill_mode": "control-group"}, "stops its containers"),
        ({"restarts_with_it": ["docker.service"]}, "docker.service"),
    ],
)
def test_a_restart_that_stops_workloads_waits_for_permission(host, state, impact):
    host.containerd().unit_state.update(state)
    blocked_reason = host.finding("runtime-not-registered").blocked_reason
    assert impact in blocked_reason and "gpu_allow=disrupt" in blocked_reason
    assert host.plan().is_empty
    assert host.plan(allow="disrupt").restarts


def test_a_stopped_service_gets_its_file_and_stays_stopped(host):
    host.containerd().state["processes"].clear()
    host.unit_state.update(active="inactive", enabled=True)
    host.live = {"error": "No such file or directory"}
    plan = host.plan()
    assert (list(plan.files), plan.restarts) == ([CONTAINERD_CONFIG], {})
    assert "runtime-not-running" in host.rules()


def test_dockers_containerd_is_left_alone(host):
    host.containerd('disabled_plugins = ["cri"]\n')
    assert (host.report().status, host.rules()) == ("healthy", {"cri-plugin-disabled", "runtime-not-found"})
    assert host.report(runtimes="containerd").status == "errors"


def test_tables_that_the_daemon_ignores_are_named_and_not_woken(host):
    host.containerd(RUNC).write_plan()
    assert "version" not in toml.parse(host.read(CONTAINERD_CONFIG))
    assert "[plugins.cri.containerd.runtimes.nvidia]" in host.read(CONTAINERD_CONFIG)
    assert any(f"ignores [{V2}]" in finding.evidence for finding in host.plan().findings)


@pytest.mark.parametrize(
    ("root", "evidence"),
    [
        (IMPORTS, f"{DROP_IN}:2: not valid TOML"),
        ('imports = ["/gone.toml"]\n', "it imports /gone.toml, which does not exist"),
        ('version = "2"\n', "version should be 1 to 4"),
        ('imports = "x"\n', "imports should be a list"),
    ],
)
def test_a_bad_file_stops_every_change_to_that_engine(host, root, evidence):
    host.containerd(root).write(DROP_IN, "version = 2\n[oops\n")
    assert evidence in host.finding("config-file-invalid").evidence
    assert host.plan().is_empty


def test_an_import_that_only_parsing_reveals_costs_a_second_read(host):
    host.containerd('version = 2\nimports = ["/srv/\\u0061.toml"]\n').write(
        "/srv/a.toml", "version = 2\n" + RUNC
    )
    assert list(host.plan().files) == ["/srv/a.toml"]
    assert host.requests == 2


def test_gpu_skip_and_gpu_only_say_what_would_permit_the_fix(host):
    host.containerd()
    assert (
        "from gpu_skip"
        in host.finding("runtime-not-registered", skip="runtime-not-registered").blocked_reason
    )
    assert host.plan(only="toolkit-config-missing").is_empty
    only_default = host.plan(default_runtime=True, only="nvidia-not-default-runtime")
    assert RUNTIME in only_default.files[CONTAINERD_CONFIG].after


def test_an_nvidia_handler_on_plain_runc_is_repointed(host):
    host.program("/usr/sbin/runc").containerd(with_handler("/usr/sbin/runc")).runs(nvidia="/usr/sbin/runc")
    assert host.write_plan().restarts
    assert host.read(CONTAINERD_CONFIG) == with_handler()


@pytest.mark.parametrize(
    ("version", "shim", "fixed"),
    [
        ("2.1.4", "io.containerd.runc.v1", True),
        ("1.7.24", "io.containerd.runc.v1", False),
        ("1.7.24", "", True),
    ],
)
def test_a_handler_needs_a_shim_that_exists(host, version, shim, fixed):
    host.containerd(with_handler(shim=shim), version).runs(nvidia=RUNTIME).live["handlers"]["nvidia"][
        "shim"
    ] = shim
    assert bool(host.write_plan().restarts) == fixed
    assert (host.read(CONTAINERD_CONFIG) == with_handler()) == fixed


def test_an_undeclared_default_is_an_error_that_gpu_default_runtime_fixes(host):
    host.containerd(with_handler() + f'[{V2}.containerd]\ndefault_runtime_name = "nvida"\n').runs(
        nvidia=RUNTIME
    )
    assert "nvida" in host.finding("runtime-entry-malformed").evidence
    assert host.write_plan(default_runtime=True).restarts
    assert not host.runs("nvidia", nvidia=RUNTIME).rules()


def cgroups(runc, nvidia):
    lines = [f"SystemdCgroup = {value}\n" * bool(value) for value in (nvidia, runc)]
    return with_handler() + lines[0] + f"[{V2}.containerd.runtimes.runc.options]\n{lines[1]}"


def runtimes_in(host):
    (engine,) = host.plan().host.engines
    return engine.config.cri["containerd"]["runtimes"]


@pytest.mark.parametrize("version", ["1.7.24", "2.1.9"])
def test_runc_takes_over_with_the_settings_that_pods_have_had(host, version):
    only_nvidia = with_handler().replace(RUNC, f'[{V2}.containerd]\ndefault_runtime_name = "nvidia"\n')
    host.containerd(only_nvidia + "SystemdCgroup = true\n", version).runs("nvidia", nvidia=RUNTIME)
    host.write_plan(default_runtime=False)
    assert runtimes_in(host)["runc"]["options"] == {"SystemdCgroup": True}


@pytest.mark.parametrize(
    ("runc", "nvidia", "afterwards"), [("true", "", True), ("false", "", None), ("", "true", True)]
)
def test_a_new_default_keeps_the_cgroup_driver(host, runc, nvidia, afterwards):
    assert (
        host.containerd(cgroups(runc, nvidia)).runs(nvidia=RUNTIME).write_plan(default_runtime=True).restarts
    )
    assert runtimes_in(host)["nvidia"]["options"].get("SystemdCgroup") is afterwards


@pytest.mark.parametrize(("runc", "nvidia"), [("true", "false"), ("false", "true")])
def test_a_handler_on_another_cgroup_driver_is_not_made_the_default(host, runc, nvidia):
    host.containerd(cgroups(runc, nvidia)).runs(nvidia=RUNTIME)
    assert "cgroup driver" in host.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason


LINUX_SHIM = "io.containerd.runtime.v1.linux"
BY_ENGINE = (
    f'version = 2\n{RUNC}[{V2}.containerd.runtimes.nvidia]\nruntime_type = "{LINUX_SHIM}"\n'
    f'runtime_engine = "{RUNTIME}"\n'
)


@pytest.mark.parametrize("text", [BY_ENGINE, with_handler(key="Runtime", shim=LINUX_SHIM)])
def test_a_working_handler_on_the_oldest_shim_is_left_alone(host, tree, text):
    for target in (host.containerd(text).runs(nvidia=RUNTIME), tree.write(CONTAINERD_CONFIG, text)):
        assert CONTAINERD_CONFIG not in target.plan().files
        assert target.finding("runtime-entry-malformed").severity == "advice"


def test_the_oldest_shim_gets_no_key_that_it_would_misread(host):
    host.containerd(BY_ENGINE.replace(RUNTIME, "/gone"))
    assert "does not accept BinaryName" in host.finding("runtime-binary-missing").blocked_reason
    host.write(CONTAINERD_CONFIG, "[plugins.cri]\nsystemd_cgroup = true\n")
    assert "CRI loads only" in host.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason


def test_in_a_tree_what_an_import_hides_from_1x_still_counts_for_2x(tree):
    binary = "/opt/nv/nvidia-container-runtime"
    root = with_handler(binary).replace("version = 2\n", IMPORTS)
    tree.write(CONTAINERD_CONFIG, f'{root}[{V2}.containerd]\ndefault_runtime_name = "nvidia"\n')
    tree.write(DROP_IN, f'version = 2\n[{V2}]\nsandbox_image = "x"\n').apply(default_runtime=False)
    assert runtimes_in(tree)["nvidia"]["options"] == {"BinaryName": binary}
    assert 'default_runtime_name = "runc"' in tree.read(DROP_IN)
    assert tree.plan(default_runtime=False).is_empty


def test_a_handler_becomes_the_default_only_with_a_shim(host):
    host.containerd(with_handler(shim="")).write_plan(default_runtime=True, only="nvidia-not-default-runtime")
    assert runtimes_in(host)["nvidia"]["runtime_type"] == "io.containerd.runc.v2"
