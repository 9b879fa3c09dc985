"""For each rule: what makes a host's plan from one detail, the wrong detail, and a right one."""

import pytest

from tests.support.near_misses import check_pair, driver, nvml, nvml_error

PAIRS = {
    "driver-library-mismatch": (nvml_error, 18, 0),
    "driver-library-missing": (
        lambda host, path: driver(host, library=path),
        "",
        "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.550.1",
    ),
    "gpu-hardware-fault": (nvml_error, 15, 0),
    "kernel-module-not-loaded": (lambda host, is_loaded: driver(host, loaded=is_loaded), False, True),
    "nvml-failed": (nvml_error, 20, 0),
    "nvml-not-checked": (lambda host, reason: nvml(host, skipped=reason), "the probe did not run", None),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
