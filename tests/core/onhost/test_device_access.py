"""Device rules of both cgroup versions. The lab's tests read the programs that runc and systemd attach."""

import struct

import pytest

from gpunode.onhost.containers import device_access, device_program
from gpunode.onhost.system.processes import Mount

DEVICES = {"/dev/nvidiactl": (195, 255), "/dev/nvidia0": (195, 0)}
ALLOW, REFUSE = [(0xB7, 0, 0, 1), (0x95, 0, 0, 0)], [(0xB4, 0, 0, 0), (0x95, 0, 0, 0)]


def program(*instructions):
    return b"".join(struct.pack("<BBhi", *instruction) for instruction in instructions)


@pytest.mark.parametrize(
    ("rules", "denied"),
    [
        ("a *:* rwm\n", []),
        ("c 195:* rw\n", []),
        ("c *:* m\nc 195:255 rw\nb 195:0 rwm\nc 195:01 rw\n", ["/dev/nvidia0"]),
        ("c 195:0 r\nc 1195:255 rwm\n", ["/dev/nvidia0", "/dev/nvidiactl"]),
    ],
)
def test_version_1(tree, monkeypatch, rules, denied):
    tree.write("/pod/devices.list", rules)
    monkeypatch.setattr(device_access, "read_proc", lambda *_: "5:devices:/node/pod\n0::/other\n")
    mounts = [Mount("/node", str(tree.root), "cgroup", ["rw", "devices"])]
    assert device_access.denied(1, DEVICES, mounts) == denied


def test_a_cgroup_that_is_not_mounted_is_not_a_pass(monkeypatch):
    monkeypatch.setattr(device_access, "read_proc", lambda *_: "5:devices:/pod\n0::/\n")
    with pytest.raises(OSError, match="not mounted"):
        device_access.denied(1, DEVICES, [Mount("/", "/", "cgroup2", [])])


@pytest.mark.parametrize(
    ("rights", "major", "is_permitted"), [(6, 195, True), (6, 510, False), (3, 195, False)]
)
def test_a_rule_needs_the_number_and_both_rights(rights, major, is_permitted):
    access = [
        (0x61, 0x13, 0, 0),
        (0x74, 3, 0, 16),
        (0xBC, 0x32, 0, 0),
        (0x54, 2, 0, rights),
        (0x5E, 0x32, 4, 0),
    ]
    code = program(*access, (0x61, 0x14, 4, 0), (0x55, 4, 2, 195), *ALLOW, *REFUSE)
    assert device_program.permits(code, major, 0) == is_permitted


@pytest.mark.parametrize("first", [(0x85, 0, 0, 1), (0x05, 0, -1, 0), (0x61, 0x20, 0, 0), (0x05, 0, 9, 0)])
def test_a_call_a_loop_or_a_stray_read_gives_no_answer(first):
    with pytest.raises(ValueError, match="not a plain list"):
        device_program.permits(program(first, *ALLOW), 195, 0)
