"""The notice about the CDI specs that a loaded module may leave stale."""

import pytest

from gpunode.model.edits import LoadModule
from gpunode.plan import after_load
from tests.support.software.cdi import SAVED, CdiHost, spec


@pytest.mark.parametrize(
    ("settings", "is_renewed"),
    [({}, True), ({"skip": "cdi-spec-stale"}, False), ({"only": "uvm-device-nodes-missing"}, False)],
)
def test_it_promises_only_a_renewal_that_is_permitted(tmp_path, settings, is_renewed):
    plan = CdiHost(tmp_path / "host").podman().write(SAVED, spec()).plan(**settings)
    assert after_load.notices(plan) == []
    plan.add([LoadModule("nvidia-uvm")])
    (notice,) = after_load.notices(plan)
    assert SAVED in notice.text and ("generates the spec again" in notice.text) == is_renewed
