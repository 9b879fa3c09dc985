"""With no setting, how pods ask for GPUs is compared with what the toolkit accepts."""

import pytest

from tests.support.containers import with_handler
from tests.support.hosts import TOOLKIT_CONFIG

RULE = "device-list-strategy-mismatch"
MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
NO_VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
NO_SMI = 'exec: "nvidia-smi": executable file not found in $PATH'
NO_SUCH_GPU = 'identifier is not a valid UUID or index: "/var/run/nvidia-container-devices"'


def with_pod(host, config, asks_by, error):
    with_handler(host).write(TOOLKIT_CONFIG, config)
    host.state["gpu_containers"]["requests"] = [{"by": asks_by, "form": "uuid"}] if asks_by else []
    failure = {"engine": "", "time": 4e9, "name": "ml/a/main", "place": "the log", "handler": "nvidia"}
    host.state["failures"]["failures"] = [{**failure, "error": error, "is_about_gpus": True}] if error else []
    return host


@pytest.mark.parametrize(
    ("config", "asks_by", "error", "strategy"),
    [
        ("", "volume-mounts", "", "volume-mounts"),
        ("", "", NO_SUCH_GPU, "volume-mounts"),
        (NO_VARIABLE, "envvar", NO_SMI, "envvar"),
    ],
)
def test_the_finding_gives_the_setting_that_fixes_it(host, config, asks_by, error, strategy):
    finding = with_pod(host, config, asks_by, error).finding(RULE)
    assert finding.severity == "error" and f"gpu_device_list_strategy={strategy}`" in finding.remedy
    assert host.write_plan(device_list_strategy=strategy).files
    assert RULE not in host.rules()


@pytest.mark.parametrize(
    ("config", "asks_by", "error"),
    [(f"{MOUNTS} = true\n", "volume-mounts", ""), ("", "envvar", NO_SMI), (NO_VARIABLE, "envvar", "")],
    ids=["accepted", "another-cause", "may-be-privileged"],
)
def test_near_misses(host, config, asks_by, error):
    assert RULE not in with_pod(host, config, asks_by, error).rules()


def test_a_value_in_the_inventory_is_changed_there(host):
    finding = with_pod(host, f"{MOUNTS} = false\n", "volume-mounts", "").finding(
        RULE, toolkit_config={MOUNTS: False}
    )
    assert "to true in gpu_toolkit_config" in finding.remedy
