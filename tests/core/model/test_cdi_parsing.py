"""How a CDI spec is read."""

import json

import pytest

from gpunode.errors import BadFileError
from gpunode.model import cdi_spec
from tests.support.software.cdi import SAVED, CdiHost, document, spec
from tests.support.software.cdi_rules import STALE


@pytest.fixture
def host(tmp_path):
    return CdiHost(tmp_path / "host")


@pytest.mark.parametrize(
    "written",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("kind:", "Kind:").replace("hostPath:", "hostpath:"),
        lambda text: text.replace("major: 510", "major: 0x1fe").replace("0.5.0", "'0.5.0'"),
        lambda text: json.dumps(document(driver="535.2"), indent="\t"),
    ],
    ids=["windows", "case", "spelling", "json"],
)
def test_a_spec_is_read_however_it_is_written(host, written):
    evidence = host.podman().write(SAVED, written(spec(driver="535.2"))).finding(STALE).evidence
    assert evidence == (
        f"The CDI spec {SAVED} is out of date: it names /usr/lib64/libcuda.so.535.2, which the host lacks."
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (spec().replace("0.5.0", "0.5"), "not three numbers"),
        (spec(kind="gpu"), "vendor/class"),
        (spec(names=()), "no device"),
        (spec(names=("all", "all")), "all twice"),
        (spec(names=("gpu 0",)), "'gpu 0' is not a device name"),
        (json.dumps({**document(), "devices": [{"name": "0"}]}), "0 has no containerEdits"),
        (spec(mount=[]), 'unknown field "mount"'),
        (spec(mounts="x"), "mounts is not a list"),
        (spec(hooks=["x"]), "not a mapping"),
        (spec(mounts=[{"containerPath": "/x"}]), "hostPath is missing"),
        (spec().replace("major: 510", "major: many"), "not a whole number"),
        (spec() + "kind: nvidia.com/gpu\n", "has the key kind twice"),
        (json.dumps(document()).replace('"major"', '"major": 1, "major"', 1), "has the key major twice"),
    ],
    ids=range(13),
)
def test_a_spec_that_no_engine_loads_is_named_with_the_cause(text, reason):
    with pytest.raises(BadFileError, match=reason):
        cdi_spec.parse(SAVED, text)
