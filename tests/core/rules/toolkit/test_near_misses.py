"""For each rule: a function that plans a host from one detail, a wrong detail and a right one."""

import pytest

from tests.support.hosts import RUNTIME, TOOLKIT_CONFIG
from tests.support.near_misses import MOUNTS, check_pair, moved, toolkit_file
from tests.support.working import (
    on_k3s,
)

ENVVAR = "accept-nvidia-visible-devices-envvar-when-unprivileged"
PAIRS = {
    "device-list-strategy-mismatch": (
        lambda host, value: toolkit_file(host, f"{ENVVAR} = {value}", device_list_strategy="envvar"),
        "false",
        "true",
    ),
    "toolkit-config-differs": (
        lambda host, value: toolkit_file(host, f"{MOUNTS} = {value}", toolkit_config={MOUNTS: True}),
        "false",
        "true",
    ),
    "toolkit-config-key-misplaced": (
        lambda host, table: toolkit_file(host, f"[{table}]\nno-cgroups = false"),
        "nvidia-container-runtime",
        "nvidia-container-cli",
    ),
    "toolkit-config-missing": (
        lambda host, path: moved(on_k3s(host), TOOLKIT_CONFIG, "/root/old.toml").write(path, "").plan(),
        f"{TOOLKIT_CONFIG}.rpmnew",
        TOOLKIT_CONFIG,
    ),
    "toolkit-config-wrong-type": (toolkit_file, f'{MOUNTS} = "true"', f"{MOUNTS} = true"),
    "toolkit-not-installed": (
        lambda host, mode: on_k3s(host).write(RUNTIME, "\x7fELF", mode).plan(),
        0o644,
        0o755,
    ),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
