"""Which Node a host is."""

import pytest

from gpunode.kube.nodes import ClusterError, ClusterNode, match


def node(name, system_uuid, boot_id):
    return ClusterNode(name, system_uuid, boot_id, (), False, True, False, False)


NODES = [
    node("alone", "AB-12", "boot-1"),
    node("clone-1", "cd-34", "boot-2"),
    node("clone-2", "CD-34", "boot-3"),
    node("never-booted", "cd-34", ""),
    node("old-name", "ef-56", "boot-4"),
    node("new-name", "ef-56", "boot-4"),
    node("no-uuid", "", "boot-5"),
]


@pytest.mark.parametrize(
    ("system_uuid", "boot_id", "name"),
    [("ab-12\n", "boot-1", "alone"), ("AB-12", "rebooted", "alone"), ("cd-34", "boot-3\n", "clone-2")],
)
def test_the_uuid_decides_and_then_the_boot_id(system_uuid, boot_id, name):
    assert match(NODES, system_uuid, boot_id).name == name


@pytest.mark.parametrize(
    ("system_uuid", "boot_id", "cause"),
    [
        ("", "boot-5", "no system UUID"),
        ("alone", "boot-1", "no Node has"),
        ("cd-34", "boot-9", "clone-1, clone-2, never-booted share .* none"),
        ("cd-34", "", "none"),
        ("ef-56", "boot-4", "old-name, new-name share .* several"),
    ],
)
def test_nothing_is_guessed(system_uuid, boot_id, cause):
    with pytest.raises(ClusterError, match=cause):
        match(NODES, system_uuid, boot_id)
