import json

import pytest

from gpunode.cluster.setup import yaml_text
from gpunode.rules.cluster.model import device_plugin_config
from tests.support import working
from tests.support.hosts import K3S_DIRECTORY, RUNTIME, TOOLKIT_CONFIG, device_nodes
from tests.support.kernels import KernelHost
from tests.support.kube.cluster_checks import Checked, joined
from tests.support.kube.cluster_setup import MOUNTS_ONLY, REFUSES_VARIABLE, Fleet, documented, load
from tests.support.software import distributions, operator

K3S_SOCKET = "/run/k3s/containerd/containerd.sock"
PLUGIN = ("--chart", "device-plugin")
SYS_ADMIN = {"capabilities": {"add": ["SYS_ADMIN"]}}
ROOT = "/run/nvidia/driver"


@pytest.fixture
def fleet(tmp_path, monkeypatch, capsys):
    return Fleet(tmp_path, monkeypatch, capsys)


def values(fleet, *options):
    status, out, fleet.said = fleet.run("cluster", "values", "inventory", *options)
    assert status == 0, fleet.said
    return load(out)


def env(section):
    return {var["name"]: var["value"] for var in section["env"]}


def without_toolkit(host):
    host.path(RUNTIME).unlink()
    return host


def with_driver_at(host, root, devices_root):
    library = f"{root}/usr/lib64/libnvidia-ml.so.550.1"
    host.driver.update(roots=[root], library=library, devices=device_nodes(root=devices_root))
    return host


def test_k3s_gets_the_values_that_the_manual_shows(fleet):
    without_toolkit(fleet.add().k3s())
    assert fleet.run("cluster", "values", "inventory") == (0, documented("The GPU Operator"), "")


def containerd(config, socket, **more):
    return {
        "CONTAINERD_CONFIG": config,
        "CONTAINERD_SOCKET": socket,
        "CONTAINERD_RUNTIME_CLASS": "nvidia",
        "CONTAINERD_SET_AS_DEFAULT": "false",
        **{f"RUNTIME_{name.upper()}": value for name, value in more.items()},
    }


K0S = ("/run/k0s/containerd-cri.toml", "/run/k0s/containerd.sock")
K0S_DROP_IN = "/etc/k0s/containerd.d/nvidia.toml"
ENGINES = {
    "containerd": (
        working.on_containerd,
        containerd("/etc/containerd/config.toml", "/run/containerd/containerd.sock"),
    ),
    "containerd elsewhere": (
        lambda host: host.write("/opt/c.toml", "version = 2\n").containerd(
            None, c="/opt/c.toml", address="/run/c.sock"
        ),
        containerd("/opt/c.toml", "/run/c.sock", config_source="file"),
    ),
    "k3s with a data-dir, beside Docker": (
        lambda host: working.on_docker(host).k3s(command="agent --data-dir /data", unit="k3s-agent"),
        containerd("/data/agent/etc/containerd/config.toml", K3S_SOCKET, config_source="file"),
    ),
    "k3s with a template": (
        lambda host: host.k3s().write(f"{K3S_DIRECTORY}/config-v3.toml.tmpl", '{{ template "base" . }}\n'),
        containerd(f"{K3S_DIRECTORY}/config.toml", K3S_SOCKET, config_source="file"),
    ),
    "k3s with a frozen template": (
        lambda host: host.k3s().write(
            f"{K3S_DIRECTORY}/config.toml.tmpl", "version = 2\n" + working.tables(2, {"runc": "runc"})
        ),
        containerd(f"{K3S_DIRECTORY}/config.toml.tmpl", K3S_SOCKET, config_source="file"),
    ),
    "rke2": (
        working.on_rke2,
        containerd(K3S_DIRECTORY.replace("k3s", "rke2") + "/config.toml", K3S_SOCKET, config_source="file"),
    ),
    "k0s 1.33": (
        lambda host: distributions.k0s(host, distributions.OLD),
        containerd(*K0S, drop_in_config=K0S_DROP_IN, config_source="file"),
    ),
    "k0s 1.36": (
        working.on_k0s,
        containerd(*K0S, drop_in_config=K0S_DROP_IN, config_source="file=/etc/k0s/containerd.toml"),
    ),
    "k0s, unmanaged": (
        lambda host: distributions.k0s(host, root="version = 3\n"),
        containerd("/etc/k0s/containerd.toml", K0S[1], config_source="file"),
    ),
    "microk8s": (
        working.on_microk8s,
        containerd(
            distributions.TEMPLATE,
            "/var/snap/microk8s/common/run/containerd.sock",
            config_source=f"file={distributions.GENERATED}",
        ),
    ),
    "crio": (
        working.on_crio,
        {
            "CRIO_CONFIG": "/etc/crio/crio.conf",
            "RUNTIME_DROP_IN_CONFIG": "/etc/crio/crio.conf.d/99-nvidia.conf",
        },
    ),
    "docker": (
        working.on_docker,
        {
            "DOCKER_CONFIG": "/etc/docker/daemon.json",
            "DOCKER_SOCKET": "/run/docker.sock",
            "DOCKER_SET_AS_DEFAULT": "false",
        },
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
def test_the_installer_is_pointed_at_the_engine(fleet, engine):
    install, wanted = ENGINES[engine]
    install(fleet.add())
    found = values(fleet)
    assert env(found["toolkit"]) == {**wanted, "NVIDIA_RUNTIME_SET_AS_DEFAULT": "false"}
    assert (found["driver"]["enabled"], found["toolkit"]["enabled"]) == (False, False)


@pytest.mark.parametrize("engine", ENGINES)
def test_check_finds_no_fault_with_these_values(fleet, engine):
    host = fleet.add("a")
    ENGINES[engine][0](without_toolkit(host))
    checked = Checked(joined(host), clusterpolicies=[{"metadata": {"name": "policy"}, "spec": values(fleet)}])
    for rule in ("operator-runtime-path-wrong", "operator-driver-root-wrong"):
        assert rule in checked.verdicts["a"].checked_by
        assert (rule in checked.rules, checked.gap(rule)) == (False, "")


def test_a_machine_gives_way_to_its_kind_node(fleet, host):
    inside = working.on_containerd(host).write(TOOLKIT_CONFIG, MOUNTS_ONLY).plan().host.snapshot
    working.on_kind(fleet.add(), snapshot=inside.model_dump())
    assert values(fleet, *PLUGIN)["deviceListStrategy"] == "volume-mounts"
    assert "CONTAINERD_SOCKET" in env(values(fleet)["toolkit"])


def test_the_default_is_the_hosts_unless_a_setting_says_otherwise(fleet):
    fleet.add().k3s(command="server --default-runtime nvidia")
    assert env(values(fleet)["toolkit"])["CONTAINERD_SET_AS_DEFAULT"] == "true"
    assert env(values(fleet)["toolkit"])["NVIDIA_RUNTIME_SET_AS_DEFAULT"] == "true"
    assert (
        env(values(fleet, "--data", "gpu_default_runtime=false")["toolkit"])["CONTAINERD_SET_AS_DEFAULT"]
        == "false"
    )
    assert "cannot change the default runtime of k3s" in fleet.said


def test_a_host_without_a_driver_gets_the_operators_and_a_toolkit_that_finds_it(fleet):
    operator.lacks_driver(working.on_containerd(fleet.add()))
    found = values(fleet)
    assert (found["driver"]["enabled"], found["toolkit"]["enabled"]) == (True, True)


def test_a_module_that_is_only_not_loaded_gets_no_second_driver(fleet):
    host = fleet.hosts["gpu"] = KernelHost(fleet.directory / "gpu")
    host.unloaded()
    operator.lacks_driver(host)
    assert values(fleet)["driver"]["enabled"] is False and "must not add a second driver" in fleet.said


def with_moved_kubelet(host):
    flags = {"root-dir": "/data/k"}
    distributions.add_process(working.on_containerd(host), "kubelet", 9, "/usr/bin/kubelet", "", **flags)


@pytest.mark.parametrize(
    ("install", "root"),
    [
        (distributions.k0s, "/var/lib/k0s/kubelet"),
        (lambda host: distributions.k0s(host, command="worker --data-dir /data/"), "/data/kubelet"),
        (with_moved_kubelet, "/data/k"),
        (working.on_microk8s, None),
        (working.on_containerd, None),
    ],
)
def test_the_kubelets_directory_is_named_where_it_has_moved(fleet, install, root):
    install(fleet.add())
    assert values(fleet).get("hostPaths", {}).get("kubeletRootDir") == root
    assert ("hostPaths.kubeletRootDir needs the chart 26.7 or later" in fleet.said) == bool(root)


def test_a_running_operator_keeps_its_parts_and_its_choices(fleet):
    host = with_driver_at(fleet.add().k3s().operator(MOUNTS_ONLY), ROOT, ROOT)
    operator.runs_toolkit_pod(host)
    found = values(fleet, "--time-slicing", 2)
    assert (found["driver"]["enabled"], found["toolkit"]["enabled"]) == (True, True)
    assert found["cdi"] == {"enabled": False}
    assert env(found["devicePlugin"]) == {"DEVICE_LIST_STRATEGY": "volume-mounts"}
    assert env(found["toolkit"])["ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS"] == "true"
    assert env(found["toolkit"])["ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"] == "false"

    host.program("/opt/nvidia/toolkit/nvidia-container-runtime")
    operator.holds_lock(host, "toolkit", CDI_ENABLED="true", ENABLE_NRI_PLUGIN="true", ROOT="/opt/nvidia")
    found = values(fleet)
    assert found["cdi"] == {"enabled": True, "nriPluginEnabled": True}
    assert found["toolkit"]["installDir"] == "/opt/nvidia"
    assert "cdi.nriPluginEnabled needs the chart 26.3 or later" in fleet.said


def test_a_driver_under_another_root_is_named_and_not_replaced(fleet):
    with_driver_at(working.on_k3s(fleet.add()), "/opt/driver", "")
    found = values(fleet)
    assert (found["driver"], found["hostPaths"]) == ({"enabled": False}, {"driverInstallDir": "/opt/driver"})
    found = values(fleet, *PLUGIN)
    assert (found["nvidiaDriverRoot"], found["nvidiaDevRoot"]) == ("/opt/driver", "/")
    assert "nvidiaDevRoot needs the chart 0.16 or later" in fleet.said


@pytest.mark.parametrize(
    ("install", "has_cdi"),
    [
        (lambda host: host.k3s("1.27.4"), False),
        (lambda host: without_toolkit(host.k3s("1.27.4")), False),
        (lambda host: host.containerd(), False),
        (lambda host: without_toolkit(host.containerd()), True),
        (lambda host: without_toolkit(host.containerd(version="1.6.20")), False),
        (lambda host: host.containerd(version="2.1.0"), True),
    ],
)
def test_cdi_is_turned_off_where_the_engine_would_not_read_it(fleet, install, has_cdi):
    install(fleet.add())
    assert values(fleet).get("cdi") == (None if has_cdi else {"enabled": False})
    assert ("GPU pods need `runtimeClassName: nvidia`" in fleet.said) != has_cdi


@pytest.mark.parametrize(
    ("config", "wanted"),
    [
        ("", {"deviceListStrategy": "envvar"}),
        (MOUNTS_ONLY, {"deviceListStrategy": "volume-mounts", "securityContext": SYS_ADMIN}),
        (
            REFUSES_VARIABLE,
            {"deviceListStrategy": "cdi-cri", "securityContext": SYS_ADMIN, "nvidiaDriverRoot": "/"},
        ),
    ],
)
def test_the_plugins_strategy_suits_the_toolkits_flags(fleet, config, wanted):
    working.on_k3s(fleet.add()).write(TOOLKIT_CONFIG, config)
    assert values(fleet, *PLUGIN) == {"runtimeClassName": "nvidia", **wanted}
    assert "will not work" not in fleet.said


def test_a_strategy_that_the_host_is_not_ready_for_comes_with_a_warning(fleet):
    working.on_k3s(fleet.add())
    found = values(fleet, *PLUGIN, "--data", "gpu_device_list_strategy=volume-mounts")
    assert (found["deviceListStrategy"], found["securityContext"]) == ("volume-mounts", SYS_ADMIN)
    assert "not set up for the strategy volume-mounts" in fleet.said


def test_a_handler_of_another_name_is_used(fleet):
    working.on_containerd(fleet.add(), {"gpu": RUNTIME})
    assert values(fleet, *PLUGIN)["runtimeClassName"] == values(fleet)["operator"]["runtimeClass"] == "gpu"


def test_time_slicing_is_a_config_that_the_plugin_accepts(fleet):
    working.on_k3s(fleet.add())
    ours = values(fleet, "--time-slicing", 4)["devicePlugin"]["config"]
    theirs = values(fleet, *PLUGIN, "--time-slicing", 4)["config"]
    for text in (ours["data"][ours["default"]], theirs["map"][theirs["default"]]):
        assert device_plugin_config.parse(text).sharing.replicas == {"nvidia.com/gpu": 4}
    assert "config" not in values(fleet, *PLUGIN, "--time-slicing", 1)
    assert fleet.run("cluster", "values", "inventory", "--time-slicing", 0)[:2] == (1, "")


@pytest.mark.parametrize(
    ("groups", "options", "wanted"),
    [
        ({"a": 4, "b": 1}, (), {"time-slicing-1": 1, "time-slicing-4": 4}),
        ({"a": 4}, (), {"time-slicing-4": 4}),
        ({"a": 4}, ("--time-slicing", 2), {"default": 2, "time-slicing-4": 4}),
        ({"a": 4, "b": 4}, (), {"default": 4, "time-slicing-4": 4}),
        ({"a": 4, "b": 2}, ("--limit", "a"), {"time-slicing-4": 4}),
    ],
)
def test_each_groups_time_slicing_is_a_named_config(fleet, groups, options, wanted):
    for name in ("a", "b"):
        working.on_k3s(fleet.add(name))
    fleet.slice(**groups)
    of_operator = values(fleet, *options)["devicePlugin"]["config"]
    of_plugin = values(fleet, *PLUGIN, *options)["config"]
    assert of_operator["data"] == of_plugin["map"]
    parsed = {name: device_plugin_config.parse(text) for name, text in of_plugin["map"].items()}
    assert {name: one.sharing.replicas.get("nvidia.com/gpu", 1) for name, one in parsed.items()} == wanted
    has_default = "default" in wanted
    assert ("default" in of_operator, "default" in of_plugin) == (has_default, has_default)
    assert of_plugin.get("fallbackStrategies") == (None if has_default else ["named", "empty"])
    assert "device-plugin.config=time-slicing-4" in fleet.said


@pytest.mark.parametrize("value", ["0", "1001", "true", "2.5", "many"])
def test_a_bad_gpu_time_slicing_is_named(fleet, value):
    working.on_k3s(fleet.add())
    status, out, said = fleet.run("cluster", "values", "inventory", "--data", f"gpu_time_slicing={value}")
    assert (status, out) == (1, "")
    assert "gpu_time_slicing" in said


def test_hosts_that_differ_get_no_values_and_those_without_a_gpu_do_not_count(fleet):
    for name in ("a", "b"):
        fleet.add(name).k3s()
    fleet.add("cpu").containerd().driver.update(pci_gpus=[], nvml={"skipped": "none"})
    assert env(values(fleet)["toolkit"])["CONTAINERD_SOCKET"] == K3S_SOCKET
    assert fleet.run("cluster", "values", "inventory", "--limit", "cpu")[:2] == (1, "")

    fleet.add("c").k3s(command="server --data-dir /data")
    status, out, said = fleet.run("cluster", "values", "inventory")
    assert (status, out) == (2, "")
    assert f'toolkit.env.CONTAINERD_CONFIG\n    "{K3S_DIRECTORY}/config.toml" on a, b\n' in said
    status, out, _ = fleet.run("cluster", "values", "inventory", "--json")
    document = json.loads(out)
    assert (status, document["values"]) == (2, None)
    assert list(document["differences"]) == ["toolkit.env.CONTAINERD_CONFIG"]
    assert [group["hosts"] for group in document["groups"]] == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda host: host, "no container engine"),
        (lambda host: working.on_crio(host).containerd("[broken"), "config.toml:1"),
        (lambda host: working.on_crio(host).containerd(), "name the right one in gpu_runtimes"),
        (lambda host: host.containerd().write(TOOLKIT_CONFIG, REFUSES_VARIABLE), "does not use CDI"),
    ],
)
def test_a_host_without_an_answer_withholds_the_values_of_all(fleet, spoil, cause):
    fleet.add("good").k3s()
    spoil(fleet.add("bad"))
    status, out, said = fleet.run("cluster", "values", "inventory", *PLUGIN)
    assert (status, out) == (1, "")
    assert cause in said


def test_snapshots_give_the_same_values_and_a_bad_one_gives_none(fleet, tmp_path):
    fleet.add().k3s(command="server --data-dir /data")
    saved = tmp_path / "saved"
    fleet.run("snapshot", "inventory", "-o", saved)
    assert load(fleet.run("cluster", "values", "--snapshot", saved)[1]) == values(fleet)
    (saved / "bad.json").write_text("{")
    assert fleet.run("cluster", "values", "--snapshot", saved)[:2] == (1, "")


def test_text_stays_text_in_yaml():
    texts = ["on", "1.10", "a: b", "/x\x1b[2J", "one\ntwo\n"]
    written = yaml_text.dump(texts)
    assert load("%YAML 1.1\n---\n" + written) == texts
    assert "\x1b" not in written
