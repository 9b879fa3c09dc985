"""For each rule: what makes a host's plan from one detail, the wrong detail, and a right one."""

import pytest

from tests.support.hosts import TOOLKIT_CONFIG, device_nodes
from tests.support.near_misses import check_pair, driver, nvml_error

DRIVER_ROOT = "/run/nvidia/driver"


def driver_container(host, kind):
    host.write(TOOLKIT_CONFIG, f'[nvidia-container-cli]\nroot = "{DRIVER_ROOT}"\n')
    return driver(host, devices=device_nodes(kind, root=DRIVER_ROOT))


PAIRS = {
    "dev-char-symlinks-missing": (
        lambda host, link: driver(host, devices=device_nodes(char_link=link)),
        "stale-link",
        "link",
    ),
    "device-nodes-missing": (
        lambda host, kind: driver(host, devices=device_nodes(nvidia0=kind)),
        "stale-node",
        "node",
    ),
    "device-nodes-not-persistent": (driver_container, "link", "node"),
    "device-permissions-restricted": (nvml_error, 4, 0),
    "uvm-device-nodes-missing": (
        lambda host, kind: driver(host, devices=device_nodes(nvidia_uvm=kind)),
        "stale-node",
        "node",
    ),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
