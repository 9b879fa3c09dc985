"""For each rule: a function that plans a host from one detail, a wrong detail and a right one."""

import pytest

from tests.support.near_misses import check_pair, moved
from tests.support.software import cdi
from tests.support.working import (
    on_podman,
)

PAIRS = {
    "cdi-legacy-hook-conflict": (
        lambda host, name: on_podman(host).write(f"/usr/share/containers/oci/hooks.d/{name}", "{}").plan(),
        "oci-nvidia-hook.json",
        "oci-nvidia-hook.json.disabled",
    ),
    "cdi-spec-duplicated": (
        lambda host, kind: on_podman(host).write("/etc/cdi/second.yaml", cdi.spec(kind=kind)).plan(),
        "nvidia.com/gpu",
        "example.com/gpu",
    ),
    "cdi-spec-missing": (
        lambda host, path: moved(on_podman(host), cdi.SAVED, path).plan(),
        "/etc/cdi/nvidia.yaml.bak",
        "/etc/cdi/gpus.yaml",
    ),
    "cdi-spec-stale": (
        lambda host, version: host.podman().write(cdi.SAVED, cdi.spec(driver=version)).plan(),
        "550.0",
        "550.1",
    ),
    "cdi-spec-too-new": (
        lambda host, version: host.podman(version).write(cdi.SAVED, cdi.spec(gids=True)).plan(),
        "4.9.3",
        "5.4.2",
    ),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
