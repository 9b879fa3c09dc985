import hashlib
import json

import pytest

from gpunode.errors import HostError
from gpunode.onhost.journal import journal
from gpunode.onhost.journal.history import KEPT_RUNS
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, RUNTIME, TOOLKIT_CONFIG, V2

ORIGINAL = f'version = 2\r\n# caf\xe9\r\n[{V2}.registry.configs."r".auth]\r\npassword = "hunter2"'.encode(
    "latin-1"
)
DROP_IN = "/etc/rancher/k3s/config.yaml.d/zz-gpunode.yaml"


@pytest.fixture
def image(tree):
    return tree.program(RUNTIME).write(CONTAINERD_CONFIG, ORIGINAL, 0o640)


def set_debug(image, number):
    assert image.apply(toolkit_config={"nvidia-container-cli.debug": f"/log/{number}"}).status == "changed"


def test_each_revert_goes_one_apply_back(image):
    states = []
    for number in range(3):
        states.append(image.contents())
        set_debug(image, number)
    for state in reversed(states):
        assert image.revert().status == "changed"
        assert image.contents() == state
    assert image.revert().status == "skipped"
    assert not list(image.path(journal.BACKUPS).iterdir())


def test_the_diff_shows_only_what_goes_and_no_secret(image):
    image.apply()
    report = image.revert()
    assert "hunter2" not in report.model_dump_json()
    diff = report.changes[0].diff.splitlines()
    assert f'-BinaryName = "{RUNTIME}"' in diff
    assert {line for line in diff if "password" in line} <= {f'{sign}password = "***"' for sign in "+- "}


def test_backups_are_bounded_and_all_still_reaches_the_original(image):
    original = image.contents()
    for number in range(KEPT_RUNS + 5):
        set_debug(image, number)
    assert len(json.loads(image.read(journal.STATE))["runs"]) == KEPT_RUNS
    assert len(list(image.path(journal.BACKUPS).iterdir())) == KEPT_RUNS
    image.revert(revert="all")
    assert image.contents() == original


def test_a_later_edit_is_never_discarded_and_the_way_out_works(image):
    original = image.contents()
    image.apply()
    image.write(CONTAINERD_CONFIG, image.read_bytes(CONTAINERD_CONFIG) + b"# mine\n", 0o640)
    edited = image.contents()
    with pytest.raises(HostError, match=f"{CONTAINERD_CONFIG} was changed by someone else after") as refusal:
        image.revert()
    assert image.contents() == edited
    assert hashlib.sha256(ORIGINAL).hexdigest()[:8] not in str(refusal.value)
    backup = str(refusal.value).split("copy ")[1].split()[0]
    image.write(CONTAINERD_CONFIG, image.read_bytes(backup), 0o640)
    image.revert()
    assert image.contents() == original


def test_an_edit_between_two_applies_survives_the_last_revert_and_stops_all(image):
    set_debug(image, 1)
    image.write(TOOLKIT_CONFIG, image.read(TOOLKIT_CONFIG) + "# mine\n")
    edited = image.contents()
    set_debug(image, 2)
    with pytest.raises(HostError, match="between two of gpunode's changes"):
        image.revert(revert="all")
    image.revert()
    assert image.contents() == edited


def test_an_edit_after_the_plan_of_a_revert_is_refused(image):
    image.apply()
    session = image.session()
    plan = session.plan_revert()
    image.write(TOOLKIT_CONFIG, "# mine\n")
    assert session.apply(plan).outcome == "refused"
    assert RUNTIME.encode() in image.read_bytes(CONTAINERD_CONFIG)


def test_a_damaged_backup_is_not_put_back(image):
    image.apply()
    (backup,) = image.path(journal.BACKUPS).iterdir()
    backup.write_bytes(ORIGINAL[:-1])
    with pytest.raises(HostError, match="is missing or damaged"):
        image.revert()


def test_a_symlinked_file_stays_one(image):
    image.write("/srv/containerd.toml", ORIGINAL).path(CONTAINERD_CONFIG).unlink()
    image.path(CONTAINERD_CONFIG).symlink_to("../../srv/containerd.toml")
    original = image.contents()
    image.apply()
    assert image.contents() != original
    image.revert()
    assert image.contents() == original


def test_a_removed_file_comes_back_with_its_mode(tree):
    tree.program(RUNTIME).write(TOOLKIT_CONFIG, "").write(f"{K3S_DIRECTORY}/config.toml", "")
    original = tree.write(DROP_IN, "default-runtime: nvidia\n", 0o600).contents()
    tree.apply(default_runtime=False)
    assert not tree.path(DROP_IN).exists()
    tree.revert()
    assert tree.contents() == original


def test_a_rolled_back_run_is_not_the_last_apply(image):
    original = image.contents()
    image.apply(only="runtime-not-registered")
    session = image.session()
    plan = session.plan()
    image.path("/etc/nvidia-container-runtime").symlink_to("/usr/bin/nvidia-container-runtime")
    assert session.apply(plan).outcome == "rolled-back"
    image.path("/etc/nvidia-container-runtime").unlink()
    image.revert()
    assert image.contents() == original


@pytest.mark.parametrize("change", ["link becomes a file", "file becomes a link"])
def test_a_revert_goes_by_what_the_name_leads_to_and_its_way_out_works(image, change):
    config, elsewhere = image.path(CONTAINERD_CONFIG), image.path("/etc/containerd/real")
    if change == "link becomes a file":
        config.rename(elsewhere)
        config.symlink_to("real")
    image.apply()
    edited = config.read_bytes() + b"# mine\n"
    config.unlink()
    if change == "file becomes a link":
        config.symlink_to("real")
    config.write_bytes(edited)
    with pytest.raises(HostError, match="was changed by someone else") as refusal:
        image.revert()
    config.write_bytes(image.read_bytes(str(refusal.value).split("copy ")[1].split()[0]))
    assert (image.revert().status, config.read_bytes()) == ("changed", ORIGINAL)


def test_the_way_out_of_a_repointed_link_spares_its_new_target(image):
    config = image.path(CONTAINERD_CONFIG)
    for name in ("a", "b"):
        image.write(f"/srv/{name}", ORIGINAL + b"\n# " + name.encode())
        config.unlink()
        config.symlink_to(f"/srv/{name}")
        image.apply()
    with pytest.raises(HostError, match=r"copy \S+ over /srv/a\.") as refusal:
        image.revert(revert="all")
    image.write("/srv/a", image.read_bytes(str(refusal.value).split("copy ")[1].split()[0]))
    image.revert(revert="all")
    assert [image.read_bytes(f"/srv/{name}") for name in "ab"] == [ORIGINAL + b"\n# a", ORIGINAL + b"\n# b"]
