import pytest

from gpunode.errors import SettingsError
from gpunode.workflow import settings_from


@pytest.mark.parametrize(
    ("key", "given", "parsed"),
    [
        ("runtimes", "K3s, containerd", ("k3s", "containerd")),
        ("default_runtime", "yes", True),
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
        ("gpu_default_runtime", "nvidia", "gpu_default_runtime should be a valid boolean"),
        ("gpu_count", True, "gpu_count: should be a whole number"),
        ("gpu_count", -1, "greater than or equal to 0"),
        ("gpu_runtimes", "docker", "'k3s' or 'containerd', not 'docker'"),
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
        ("gpu_revert", "everything", "'last' or 'all'"),
        ("gpu_toolkit_config", "mode=cdi", "should map dotted keys"),
        ("gpu_toolkit_config", {"no-cgroups": True}, "did you mean nvidia-container-cli.no-cgroups"),
        (
            "gpu_toolkit_config",
            {"nvidia-container-cli.no_cgroups": True},
            "did you mean nvidia-container-cli.no-cgroups",
        ),
        ("gpu_toolkit_config", {"nvidia-container-cli.no-cgroups": "true"}, "should be true or false"),
        ("gpu_toolkit_config", {"nvidia-container-runtime.mode": "CDI"}, "should be one of auto"),
        ("gpu_toolkit_config", {"nvidia-container-runtime": "x"}, "is a table"),
        ("gpu_toolkit_config", {"a.b": None}, "should be a string"),
    ],
)
def test_a_mistake_is_named(key, given, message):
    with pytest.raises(SettingsError, match=message):
        settings_from({key: given})
