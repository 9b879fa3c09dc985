import pytest

from gpunode.errors import SettingsError
from gpunode.fleet.session import settings_from
from gpunode.model.settings import KEYS
from gpunode.model.toolkit_keys import MODE


@pytest.mark.parametrize(
    ("key", "given", "parsed"),
    [
        ("runtimes", "K3s, containerd", ("k3s", "containerd")),
        ("runtimes", "k3s docker", ("k3s", "docker")),
        ("runtimes", "[k3s,docker]", ("k3s", "docker")),
        ("runtimes", "['K3s', 'CRI-O']", ("k3s", "crio")),
        ("runtimes", ["k3s, cri_o", "k3s"], ("k3s", "crio")),
        ("runtimes", {"microk8s", "RKE2"}, ("rke2", "microk8s")),
        *(("default_runtime", word, True) for word in ("yes", "True", "on", " Y", 1, "ON")),
        *(("drain", word, False) for word in ("no", "FALSE", "off", 0, "No ")),
        ("device_list_strategy", "volumeMounts,CDI_CRI", ("volume-mounts", "cdi-cri")),
        ("device_nodes", "Symlink", "symlink"),
        ("skip", "Runtime_Not_Registered nvml-failed", ("runtime-not-registered", "nvml-failed")),
        ("toolkit_config", {"disable-require": "yes"}, {("disable-require",): True}),
        ("toolkit_config", {"swarm-resource": "1.30"}, {("swarm-resource",): "1.30"}),
        ("toolkit_config", {"from-the-future": 3}, {("from-the-future",): 3}),
        ("toolkit_config", {".".join(MODE): "JIT_CDI"}, {MODE: "jit-cdi"}),
        ("device_list_strategy", "volume_mounts", ("volume-mounts",)),
        ("count", "8", 8),
        ("allow", "none", ()),
        ("only", "all", ("all",)),
        ("allow", ["disrupt"], ("disrupt",)),
        (
            "toolkit_config",
            {"nvidia-container-cli": {"no-cgroups": True}},
            {("nvidia-container-cli", "no-cgroups"): True},
        ),
        ("toolkit_config", {"features.from-the-future": True}, {("features", "from-the-future"): True}),
    ],
)
def test_values_as_people_type_them(key, given, parsed):
    assert getattr(settings_from({f"gpu_{key}": given, "ssh_user": "x"}), key) == parsed


@pytest.mark.parametrize(
    ("key", "given", "message"),
    [
        ("gpu_defualt_runtime", True, "did you mean gpu_default_runtime"),
        ("GPU-COUNT", 2, "did you mean gpu_count"),
        ("gpu_default_runtime", "nvidia", "gpu_default_runtime should be true or false"),
        ("gpu_count", True, "gpu_count: should be a whole number"),
        ("gpu_count", -1, "greater than or equal to 0"),
        ("gpu_runtimes", "k3s dokcer", "'docker', .* not 'dokcer'"),
        ("gpu_runtimes", ["k3s", 3], "not 3"),
        ("gpu_allow", True, "should be a list of names"),
        ("gpu_drain", 2, "should be true or false"),
        ("gpu_device_nodes", "links", "'auto', 'symlink' or 'node'"),
        ("gpu_skip", "runtime-not-registred", "did you mean runtime-not-registered"),
        ("gpu_fix", "x", "gpu_fix: unknown rule x"),
        ("gpu_wave_size", 0, "a number of hosts from 1"),
        ("gpu_wave_size", "101%", "a percentage from 1% to 100%"),
        ("gpu_wave_size", True, "a number of hosts"),
        ("gpu_wave_size", 2.5, "a number of hosts"),
        ("gpu_kube_context", "prod", "needs gpu_kubeconfig"),
        ("gpu_kubeconfig", "", "at least 1 character"),
        ("gpu_drain_timeout", "5m", "should be a valid integer"),
        ("gpu_revert", "everything", "'last', 'each' or 'all'"),
        ("gpu_toolkit_config", "mode=cdi", "should map dotted keys"),
        ("gpu_toolkit_config", {"no-cgroups": True}, "did you mean nvidia-container-cli.no-cgroups"),
        (
            "gpu_toolkit_config",
            {"nvidia-container-cli.no_cgroups": True},
            "did you mean nvidia-container-cli.no-cgroups",
        ),
        *(
            ("gpu_toolkit_config", {name: True}, "did you mean nvidia-container-cli.no-cgroups")
            for name in ("no_cgroups", "nvidia_container_cli.no_cgroups", "NVIDIA-container-cli.No-Cgroups")
        ),
        ("gpu_toolkit_config", {"accept_nvidia_visible_devices_as_volume_mounts": True}, "mean accept-nv"),
        ("gpu_toolkit_config", {"nvidia-container-cli.no-cgroups": "maybe"}, "should be true or false"),
        ("gpu_toolkit_config", {"nvidia-container-runtime.mode": "nri"}, "should be one of auto"),
        ("gpu_toolkit_config", {"nvidia-container-runtime": "x"}, "is a table"),
        ("gpu_toolkit_config", {"a.b": None}, "should be a string"),
    ],
)
def test_a_mistake_is_named(key, given, message):
    with pytest.raises(SettingsError, match=message):
        settings_from({key: given})


@pytest.mark.parametrize(
    ("key", "given", "fix"),
    [
        ("gpu_kube_context", 1.30, 'gpu_kube_context="TEXT"'),
        ("gpu_kube_context", 7, 'gpu_kube_context="TEXT"'),
        ("gpu_kubeconfig", True, 'gpu_kubeconfig="TEXT"'),
        ("gpu_toolkit_config", {"swarm-resource": 1.30}, '{"swarm-resource": "TEXT"}'),
        ("gpu_toolkit_config", {"new": {"version": 535.10}}, '{"new.version": "TEXT"}'),
        ("gpu_toolkit_config", {"nvidia-container-cli.environment": ["a", 1]}, 'environment": ["TEXT"]}'),
    ],
)
def test_a_number_in_place_of_text_is_refused_with_the_fix(key, given, fix):
    with pytest.raises(SettingsError, match="should be text") as raised:
        settings_from({"gpu_kubeconfig": "k", key: given})
    assert fix in str(raised.value)


@pytest.mark.parametrize("key", KEYS)
def test_no_setting_takes_a_fraction(key):
    """Check every setting, so that a version setting added later cannot forget the check."""
    with pytest.raises(SettingsError, match=key):
        settings_from({"gpu_kubeconfig": "k", key: 1.30})
