"""Inputs that were deleted, or whose path came to lead elsewhere, while no file's own time changed."""

import os
import shutil
import time

import pytest

from gpunode.onhost.journal import change_times
from gpunode.onhost.system import unit_files
from gpunode.onhost.system.tree import Tree

DIRECTORY = "/etc/rancher/k3s"
CONFIG, ENVIRONMENT = f"{DIRECTORY}/config.yaml", "/etc/default/k3s"


@pytest.fixture
def is_replaced(tree, monkeypatch):
    """Whether a path was replaced after the engine's start, which is now."""
    for path in (CONFIG, f"{CONFIG}.d/a.yaml", "/etc/rancher.new/k3s/config.yaml", ENVIRONMENT, "/etc/hosts"):
        tree.write(path, "a")
    tree.path("/etc/link").symlink_to("rancher")
    tree.path("/etc/chain").symlink_to("link/k3s/config.yaml")
    for path in tree.root.rglob("*"):
        if not path.is_symlink():
            os.utime(path, (1, 1))
    started = max(path.lstat().st_ctime for path in tree.root.rglob("*"))
    time.sleep(0.02)  # File times are coarser than the clock.
    monkeypatch.chdir(tree.root / "etc")
    return lambda path: (change_times.replaced_at(Tree(str(tree.root)), {}, path) or 0) > started


def test_a_swapped_directory_far_above_the_file(is_replaced):
    assert not is_replaced(CONFIG)
    os.rename("rancher", "rancher.old")
    os.rename("rancher.new", "rancher")
    assert is_replaced(CONFIG) and not is_replaced(ENVIRONMENT)
    os.mkdir("rancher/node")
    assert is_replaced(CONFIG)


def test_a_link_in_the_middle_of_a_chain(is_replaced):
    os.remove("link")
    os.symlink("rancher.new", "link")
    assert is_replaced("/etc/chain") and not is_replaced(CONFIG)


@pytest.mark.parametrize("path", [CONFIG, ENVIRONMENT])
@pytest.mark.parametrize("remove", [os.remove, lambda path: os.rename(path, f"{path}.bak")])
def test_a_file_that_was_deleted_or_set_aside(tree, is_replaced, path, remove):
    remove(tree.path(path))
    assert is_replaced(path)


def test_a_directory_of_drop_ins_that_was_moved_away(is_replaced):
    os.rename("rancher/k3s/config.yaml.d", "elsewhere")
    assert is_replaced(f"{CONFIG}.d")


def test_what_else_happens_in_those_directories_is_no_change(tree, is_replaced):
    tree.write(f"{DIRECTORY}/k3s.yaml", "what k3s writes as it starts")
    os.rename("hosts", "default/grub")  # As a package does, with an old mtime.
    time.sleep(0.02)
    shutil.copytree("rancher/k3s", "rancher/k3s.bak")
    paths = (CONFIG, f"{DIRECTORY}/registries.yaml", "/etc/default/rke2", "/etc/sysconfig/k3s")
    assert not any(map(is_replaced, paths))


def test_a_units_specifiers_are_filled_in_as_systemd_does(tmp_path):
    (tmp_path / "a.service").write_text("[Service]\nExecStart=/bin/a --state %t/%N --log %L/100%%\n")
    argv = unit_files.command_in(Tree(str(tmp_path)), "a.service", ["/a.service"])[0]
    assert argv == ["/bin/a", "--state", "/run/a", "--log", "/var/log/100%"]
