import pytest

from gpunode.errors import RefusalError
from tests.support.hosts import (
    CONTAINERD_CONFIG,
    K3S_DIRECTORY,
    OPERATOR,
    RUNTIME,
    TOOLKIT_CONFIG,
    V2,
    device_nodes,
)
from tests.support.software.operator import (
    DAY,
    MANAGEMENT_SPEC,
    NOW,
    POD_NAMES,
    booted,
    has_pod,
    holds_lock,
    lacks_driver,
    marked,
    runs_toolkit_pod,
    states,
    traces,
)

BINARY = f"{OPERATOR}/nvidia-container-runtime"
DRIVER_ROOT = "/run/nvidia/driver"
DROP_IN = "/etc/containerd/conf.d/99-nvidia.toml"
IMPORTS = 'version = 2\nimports = ["/etc/containerd/conf.d/*.toml"]\n'
NRI = {"ENABLE_NRI_PLUGIN": "true", "CDI_ENABLED": "true"}
FIX = {"fix": "operator-leftovers"}


def config(default="runc", **binaries):
    tables = (
        f'[{V2}.containerd.runtimes.{name.replace("_", "-")}]\nruntime_type = "io.containerd.runc.v2"\n'
        f'options.BinaryName = "{binary}"\n'
        for name, binary in {"runc": "runc", **binaries}.items()
    )
    return f'version = 2\n[{V2}.containerd]\ndefault_runtime_name = "{default}"\n' + "".join(tables)


def on_its_toolkit(host, default="runc", toolkit_config=""):
    traces(host)
    return (
        host.operator(toolkit_config).containerd(config(default, nvidia=BINARY)).runs(default, nvidia=BINARY)
    )


def k3s_on_its_toolkit(host, version="1.33.1"):
    traces(host)
    return host.operator().program(RUNTIME).k3s(version).runs(nvidia=BINARY, nvidia_cdi=BINARY + ".cdi")


@pytest.mark.parametrize(
    ("switches", "has_handler", "parts"),
    [
        ({}, True, []),
        ({"CDI_ENABLED": "true"}, True, ["CDI spec"]),
        (NRI, False, ["CDI spec", "NRI plugin"]),
    ],
)
def test_a_healthy_node_raises_no_alarm(host, switches, has_handler, parts):
    on_its_toolkit(host) if has_handler else host.operator().containerd()
    host.write(MANAGEMENT_SPEC, "kind: management.nvidia.com/gpu\n")
    host.driver["devices"] = device_nodes("absent", root=DRIVER_ROOT)
    holds_lock(host, "driver")
    runs_toolkit_pod(host, **switches)
    traces(host)["plugin_roots"] = [DRIVER_ROOT]
    assert states(host) == dict.fromkeys(["driver", "toolkit", *parts], "ready")
    assert host.rules() == set()
    host.driver["nvml"] = {"skipped": "the probe did not run"}
    assert host.rules() == {"nvml-not-checked"}


@pytest.mark.parametrize(
    ("roots", "settings"),
    [(["/"], {}), ([], {}), (["/", DRIVER_ROOT], {}), ([DRIVER_ROOT], {"device_nodes": "node"})],
)
def test_dev_gets_its_nodes_unless_every_plugin_looks_in_the_driver_root(host, roots, settings):
    on_its_toolkit(host).driver["devices"] = device_nodes("absent", root=DRIVER_ROOT)
    holds_lock(host, "driver")
    runs_toolkit_pod(host)
    traces(host)["plugin_roots"] = roots
    assert host.finding("device-nodes-missing", **settings).edits


@pytest.mark.parametrize(
    ("uptime", "pod", "lock_age", "rule"),
    [
        (DAY, {"age": 30}, None, "operator-starting"),
        (DAY, {"age": 900}, 800, "operator-starting"),
        (60, {"restarts": 7}, None, "operator-starting"),
        (DAY, {"last_start": 20, "restarts": 1}, 20, "operator-starting"),
        (DAY, {"age": 3000}, 2900, "operator-broken"),
        (DAY, {"age": 3000}, None, "operator-broken"),
        (DAY, {"age": 200, "last_start": 5, "restarts": 4}, 5, "operator-broken"),
        (3000, {"last_start": 5, "restarts": 12}, 5, "operator-broken"),
    ],
)
def test_one_finding_stands_for_all_that_a_missing_driver_explains(host, uptime, pod, lock_age, rule):
    host.containerd().path(RUNTIME).unlink()
    lacks_driver(host)
    booted(host, uptime)
    has_pod(host, "driver", **pod)
    has_pod(host, "toolkit")
    if lock_age:
        holds_lock(host, "driver", lock_age)
    (finding,) = host.plan().findings
    assert (finding.rule, finding.severity) == (rule, "error")
    assert "Operator's driver" in finding.evidence and POD_NAMES["driver"] in finding.remedy
    assert "kernel-module-not-loaded" in finding.explains


def test_a_host_driver_that_is_not_loaded_is_not_put_down_to_the_operator(host):
    lacks_driver(on_its_toolkit(host))
    has_pod(host, "toolkit", age=30)
    assert host.rules() == {"kernel-module-not-loaded"}


def test_an_engine_that_is_down_is_not_put_down_to_the_operator(host):
    on_its_toolkit(host).live = {"error": "connection refused"}
    has_pod(host, "toolkit", age=30)
    assert host.rules() == {"runtime-not-running"}
    holds_lock(host, "toolkit", age=3)
    assert host.rules() == {"operator-starting"}


def test_a_running_container_shows_a_pod_whose_logs_are_elsewhere(host):
    on_its_toolkit(host).pod("x")
    host.state["workloads"][0].update(name=f"gpu/{POD_NAMES['toolkit']}/driver-validation", started=NOW - 20)
    assert "kubectl -n gpu logs" in host.finding("operator-starting").remedy
    host.state["workloads"][0].update(
        name=f"gpu/{POD_NAMES['toolkit']}/nvidia-container-toolkit-ctr", started=1
    )
    marked(host, "validations/driver-ready", DAY)
    assert states(host) == {"toolkit": "ready"}


def test_no_edit_races_the_installer_until_it_is_validated(host):
    on_its_toolkit(host).driver["devices"] = device_nodes("absent")
    marked(host, "validations/toolkit-ready", DAY)
    runs_toolkit_pod(host, age=10)
    assert host.plan().is_empty
    assert "operator-starting" in host.finding("device-nodes-missing").blocked_reason
    marked(host, "validations/toolkit-ready", 2)
    assert host.plan().devices


def test_dev_is_left_alone_while_the_device_plugin_is_due(host):
    on_its_toolkit(host).driver["devices"] = device_nodes("absent", root=DRIVER_ROOT)
    holds_lock(host, "driver")
    runs_toolkit_pod(host, age=90)
    assert "operator-starting" in host.rules() and host.plan().is_empty
    traces(host)["plugin_roots"] = ["/"]
    assert host.rules() == {"device-nodes-missing"}


def test_no_revert_races_the_installer(host, tree):
    tree.write(CONTAINERD_CONFIG, "version = 2\n").apply()
    tree.path("/var").rename(host.path("/var"))
    host.containerd(tree.read(CONTAINERD_CONFIG))
    runs_toolkit_pod(host, age=10)
    with pytest.raises(RefusalError, match="installer is changing this host"):
        host.session().plan_revert()


def test_a_toolkit_pod_that_keeps_ending_is_broken_and_gets_no_competing_handler(host):
    host.operator().containerd()
    marked(host, "validations/driver-ready", 3000)
    has_pod(host, "toolkit", last_start=100, restarts=9)
    assert host.rules() == {"operator-broken"} and host.plan().is_empty
    assert "CONTAINERD_SOCKET" in host.finding("operator-broken").remedy


@pytest.mark.parametrize(
    ("details", "evidence"),
    [
        ({"CDI_ENABLED": "true"}, "CDI spec does not work"),
        (
            {"ENABLE_NRI_PLUGIN": "1", "paths": {"NRI_SOCKET": "/run/n"}, "absent": ["/run/n"]},
            "has no NRI socket at /run/n",
        ),
        ({"ROOT": "/srv/nvidia"}, "/srv/nvidia/toolkit/nvidia-container-runtime is not there"),
    ],
)
def test_the_part_that_is_broken_is_named(host, details, evidence):
    runs_toolkit_pod(on_its_toolkit(host), **details)
    assert evidence in host.finding("operator-broken").evidence


def test_a_toolkit_in_a_directory_of_the_charts_choosing_is_found(host):
    host.operator().containerd().path(OPERATOR).parent.rename(host.path("/srv"))
    runs_toolkit_pod(host, ROOT="/srv", ENABLE_NRI_PLUGIN="true")
    assert host.rules() == set()


@pytest.mark.parametrize(
    ("details", "is_theirs"),
    [
        ({}, True),
        ({"paths": {"RUNTIME_CONFIG": CONTAINERD_CONFIG}}, True),
        ({"paths": {"RUNTIME_CONFIG": "/etc/other.toml", "RUNTIME_DROP_IN_CONFIG": DROP_IN}}, True),
        ({"paths": {"RUNTIME_CONFIG": "/etc/other.toml"}}, False),
        ({"RUNTIME": "crio"}, False),
        ({"RUNTIME": "crio", **NRI}, False),
        ({"NO_RUNTIME_CONFIG": "true"}, False),
    ],
)
def test_a_handler_is_added_only_to_an_engine_that_the_pod_does_not_write_to(host, details, is_theirs):
    runs_toolkit_pod(host.operator().containerd(IMPORTS), **details)
    finding = host.finding("runtime-not-registered")
    assert bool(finding.edits) != is_theirs
    assert (f"delete pod {POD_NAMES['toolkit']}" in (finding.blocked_reason or "")) == is_theirs


def test_a_handler_under_the_charts_own_name_is_enough(host):
    host.operator().containerd(config(gpu=BINARY)).runs(gpu=BINARY)
    runs_toolkit_pod(host, CONTAINERD_RUNTIME_CLASS="gpu")
    assert host.rules() == set()
    assert host.runs().rules() == {"runtime-not-registered"}


@pytest.mark.parametrize(
    ("default", "switches", "advice"),
    [
        ("nvidia", {}, '{name: CONTAINERD_SET_AS_DEFAULT, value: "false"}'),
        ("runc", {"CONTAINERD_SET_AS_DEFAULT": "false"}, '{name: CONTAINERD_SET_AS_DEFAULT, value: "true"}'),
        (
            "runc",
            {"NVIDIA_RUNTIME_SET_AS_DEFAULT": "false", "CONTAINERD_SET_AS_DEFAULT": "true"},
            '{name: NVIDIA_RUNTIME_SET_AS_DEFAULT, value: "true"}',
        ),
        ("runc", {}, "already has the right value, so restart"),
    ],
)
def test_a_default_that_the_pod_would_set_back_is_not_flipped(host, default, switches, advice):
    runs_toolkit_pod(on_its_toolkit(host, default), **switches)
    plan = host.plan(default_runtime=default == "runc")
    assert plan.is_empty and advice in plan.findings[0].blocked_reason


def test_nri_gets_no_handler_even_for_a_default_and_k3s_no_restart(host):
    host.operator().containerd().k3s().write(MANAGEMENT_SPEC, "")
    runs_toolkit_pod(host, **NRI)
    assert host.rules() == set()
    finding = host.finding("nvidia-not-default-runtime", default_runtime=True, runtimes="containerd")
    assert "cdi.nriPluginEnabled=false" in finding.blocked_reason


@pytest.mark.parametrize(("written", "is_fixed"), [("config.toml", True), ("config.toml.tmpl", False)])
def test_the_inputs_of_k3s_are_ours_unless_the_pod_writes_its_template(host, written, is_fixed):
    host.operator().k3s("1.30.4").runs(nvidia=BINARY)
    runs_toolkit_pod(host, paths={"CONTAINERD_CONFIG": f"{K3S_DIRECTORY}/{written}"})
    assert [bool(finding.edits) for finding in host.plan(default_runtime=True).findings] == [is_fixed] * 2


def test_its_drop_in_is_edited_for_a_missing_binary_and_for_nothing_else(host):
    runs_toolkit_pod(host.operator().containerd(IMPORTS).runs(nvidia=BINARY))
    host.write(DROP_IN, config(nvidia=BINARY).replace("io.containerd.runc.v2", ""))
    assert (
        f"{DROP_IN}, because the GPU Operator generates"
        in host.finding("runtime-entry-malformed").blocked_reason
    )
    host.write(DROP_IN, config(nvidia="/gone")).runs(nvidia="/gone")
    assert list(host.plan().files) == [DROP_IN]
    assert "may write the old path back" in host.finding("runtime-binary-missing").remedy


@pytest.mark.parametrize(
    ("doubt", "rules"),
    [
        (lambda host: None, {"operator-leftovers"}),
        (lambda host: booted(host, 120), {"operator-starting"}),
        (lambda host: marked(host, "toolkit", 120), {"operator-starting"}),
        (lambda host: has_pod(host, "validator"), set()),
        (lambda host: holds_lock(host, "driver"), set()),
        (lambda host: holds_lock(host, "toolkit"), set()),
        (lambda host: host.state.pop("operator"), set()),
        (lambda host: host.live.update(error="connection refused"), {"runtime-not-running"}),
    ],
)
def test_in_doubt_it_is_not_left_over(host, doubt, rules):
    doubt(on_its_toolkit(host).program(RUNTIME))
    assert host.rules(**FIX) == rules


@pytest.mark.parametrize(
    ("toolkit_config", "severity"),
    [
        ('[nvidia-container-cli]\nroot = "/"\n', "warning"),
        (f'[nvidia-container-cli]\nroot = "{DRIVER_ROOT}"\n', "error"),
        ('[nvidia-container-runtime]\nmode = "cdi"\n', "error"),
    ],
)
def test_leftovers_are_an_error_where_they_cannot_work(host, toolkit_config, severity):
    assert on_its_toolkit(host, "runc", toolkit_config).finding("operator-leftovers").severity == severity


def test_leftovers_are_fixed_only_on_request_and_with_a_package_that_works(host):
    on_its_toolkit(host).containerd(config(nvidia=BINARY, nvidia_cdi=BINARY + ".cdi")).state[
        "processes"
    ].pop()
    assert "Install the nvidia-container-toolkit" in host.finding("operator-leftovers", **FIX).blocked_reason
    assert "gpu_fix=operator-leftovers" in host.program(RUNTIME).finding("operator-leftovers").blocked_reason
    host.write(TOOLKIT_CONFIG, "[oops")
    assert "would fail every container" in host.finding("operator-leftovers", **FIX).blocked_reason
    plan = host.write(TOOLKIT_CONFIG, "").write_plan(**FIX)
    assert (list(plan.files), list(plan.restarts)) == ([CONTAINERD_CONFIG], ["containerd.service"])
    assert host.read(CONTAINERD_CONFIG) == config(nvidia=RUNTIME, nvidia_cdi=RUNTIME)
    assert host.runs(nvidia=RUNTIME, nvidia_cdi=RUNTIME).rules(**FIX) == set()


def test_nothing_is_built_on_leftovers(host):
    traces(host.operator().containerd())
    plan = host.plan(default_runtime=True)
    assert plan.is_empty
    assert ["is left over" in finding.blocked_reason for finding in plan.findings] == [True, True]


def test_k3s_loses_the_wrappers_that_it_would_find_again_unless_a_pod_needs_one(host):
    plan = k3s_on_its_toolkit(host).plan(**FIX)
    assert {path: change.after for path, change in plan.files.items()} == {
        BINARY: None,
        BINARY + ".cdi": None,
    }
    assert plan.restarts["k3s.service"].handlers == {"nvidia": RUNTIME}
    assert any('loses its "nvidia-cdi" runtime' in notice for notice in plan.notices)
    traces(host)["binary_users"] = {BINARY + ".cdi": ["ml/train"]}
    assert (
        host.plan(**FIX).is_empty and "ml/train" in host.finding("operator-leftovers", **FIX).blocked_reason
    )


def test_k3s_keeps_a_default_that_it_could_not_start_without(host):
    k3s_on_its_toolkit(host, "1.30.4").runs("nvidia", nvidia=BINARY).path(RUNTIME).unlink()
    host.program("/opt/bin/nvidia-container-runtime")
    assert (
        "/opt/bin/nvidia-container-runtime"
        in host.plan(**FIX).files[f"{K3S_DIRECTORY}/config.toml.tmpl"].after
    )
    host.write("/etc/rancher/k3s/config.yaml", "default-runtime: nvidia\n")
    assert "will not detect that runtime" in host.finding("operator-leftovers", **FIX).blocked_reason


def test_an_operator_whose_validator_makes_no_links_gets_them_where_runc_needs_them(host):
    on_its_toolkit(host).driver["devices"] = device_nodes("absent", "absent", DRIVER_ROOT)
    holds_lock(host, "driver")
    runs_toolkit_pod(host)
    traces(host)["plugin_roots"] = [DRIVER_ROOT]
    assert "device-nodes-missing" not in host.rules()
    assert {"/dev/char/195:255", "/dev/nvidiactl"} <= set(host.plan().devices)
    host.runc = {"/usr/sbin/runc": "1.2.6"}
    assert host.plan().is_empty
