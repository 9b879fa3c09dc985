"""Other projects' files under `--root`. `programs/` has the real containerd judge the results."""

import pytest

from gpunode.formats import toml
from gpunode.model.toolkit_keys import ACCEPT_MOUNTS
from tests.support import real_files
from tests.support.hosts import RUNTIME, TOOLKIT_CONFIG
from tests.support.toml_texts import keeps_in_order

SETTINGS = {
    "device_list_strategy": "volume-mounts",
    "toolkit_config": {"nvidia-container-cli.no-cgroups": False},
    "fix": "cri-plugin-disabled",
}


@pytest.mark.real_files
def test_every_directory_has_its_place():
    assert {path.name for path in real_files.DIRECTORY.iterdir() if path.is_dir()} == set(real_files.PLACES)


def comments(content):
    return [line for line in content.splitlines() if line.lstrip().startswith(b"#")]


@pytest.mark.parametrize("file", real_files.each(*real_files.PLACES))
@pytest.mark.parametrize("default", [None, False])
def test_with_few_settings(tree, file, default):
    original = real_files.placed(tree, file).contents()
    changes = bool(tree.plan(default_runtime=default).files)
    if changes:
        assert tree.apply(default_runtime=default).applied
    again = tree.plan(default_runtime=default)
    assert again.is_empty
    assert [one.rule for one in again.findings if one.severity == "error"] == []
    if changes:
        tree.revert()
    assert tree.contents() == original


@pytest.mark.parametrize("file", real_files.each(*real_files.PLACES))
def test_with_the_usual_settings(tree, file):
    tree.program(RUNTIME)
    original = real_files.placed(tree, file).contents()
    place = real_files.PLACES[file.parent.name]
    settings = SETTINGS | {"default_runtime": True if place.engine else None}
    assert tree.plan(**settings).files
    assert tree.contents() == original

    assert tree.apply(**settings).applied
    again = tree.plan(**settings)
    assert again.is_empty
    errors, reason = [one for one in again.findings if one.severity == "error"], place.default_is_withheld_for
    assert [(one.rule, reason in one.blocked_reason) for one in errors] == [
        ("nvidia-not-default-runtime", True)
    ] * bool(reason)
    engines = {engine.name: engine for engine in again.host.engines}
    if place.engine:
        assert engines[place.engine].default_handler == ("runc" if reason else "nvidia")
        assert engines[place.engine].handlers["nvidia"].endswith("nvidia-container-runtime")
    was = dict(toml.leaves(toml.parse(file.read_text()))) if place.path == TOOLKIT_CONFIG else {}
    added = {ACCEPT_MOUNTS: True, ("nvidia-container-cli", "no-cgroups"): False}
    assert dict(toml.leaves(toml.parse(tree.read(TOOLKIT_CONFIG)))) == was | added
    assert keeps_in_order(comments(file.read_bytes()), comments(tree.read_bytes(place.path)))

    tree.revert()
    assert tree.contents() == original
