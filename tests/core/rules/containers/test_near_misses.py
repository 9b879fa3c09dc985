"""For each rule: what makes a host's plan from one detail, the wrong detail, and a right one."""

import pytest

from tests.support.near_misses import check_pair, state


def container(host, missing):
    inside = {
        "devices": ["/dev/nvidia-uvm", "/dev/nvidia0", "/dev/nvidiactl"],
        "missing_libraries": missing,
        "nvidia_smi": {"status": 0, "output": "GPU 0"},
        "nvml": host.driver["nvml"],
    }
    return state(host, containers=[{"unit": "k3s.service", "handler": "nvidia", "inside": inside}])


PAIRS = {
    "container-without-gpu": (container, ["libcuda.so.1"], []),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
