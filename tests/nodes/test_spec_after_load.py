"""A module comes back under another device number, and the CDI spec waits for its own plan."""

import pytest

from tests.support.proofs import fix, fixed

pytestmark = pytest.mark.lab

SPEC = "/etc/cdi/nvidia.yaml"


@pytest.mark.extended
def test_the_spec_is_renewed_by_the_apply_after_the_load(boot):
    bench = boot("podman")
    bench.sh(f"nvidia-ctk cdi generate --output={SPEC}")
    bench.sh("rmmod nvidia_uvm; rm /dev/nvidia-uvm*; echo 511 >/etc/gpunode-lab/uvm-major")
    code, report = bench.gpunode("apply", "-y")
    assert "uvm-device-nodes-missing" in fixed(report) and f"may make {SPEC} stale" in " ".join(
        report["notices"]
    )
    assert code == 2 and SPEC not in [one["path"] for one in report["changes"]]
    fix(bench, "cdi-spec-stale")
    assert "major: 511" in bench.sh(f"cat {SPEC}") and bench.lists_gpus()
