"""Nodes come up, can be reached, reboot, and go away."""

import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lab
from lab import LabError, Node
from lab.cache.store import cache_root
from lab.commands import wait_until
from lab.control_group import unified_hierarchy

pytestmark = [pytest.mark.lab, pytest.mark.extended]

Boot = Callable[..., Node]


def run(*argv: object, input: str = "") -> subprocess.CompletedProcess[str]:
    project = Path(lab.__file__).parent.parent
    return subprocess.run(list(map(str, argv)), input=input, capture_output=True, text=True, cwd=project)


def cli(*argv: object, input: str = "") -> subprocess.CompletedProcess[str]:
    return run(sys.executable, "-m", "lab", *argv, input=input)


def remains(name: str) -> list[object]:
    places = [cache_root() / "nodes", Path("/run/netns"), unified_hierarchy() or Path()]
    mounts = [line for line in Path("/proc/mounts").read_text().splitlines() if name in line]
    return [*mounts, *(path for place in places for path in place.glob(f"*{name}*"))]


def test_the_command_line_from_up_to_down(name: str) -> None:
    assert cli("scenarios").stdout.split() == list(lab.SCENARIOS)
    try:
        inventory = cli("up", name, "--scenario", "no-gpu").stdout.splitlines()[-1]
        assert Path(inventory) == Node.get(name).inventory
        assert "exists" in cli("up", name, "--scenario", "no-gpu").stderr
        done = cli("exec", name, "--", "sh", "-c", "cat; exit 7", input="hello")
        assert (done.returncode, done.stdout) == (7, "hello")
        done = cli("pod", name, "--env", "A=b=c", "--", "sh", "-c", "echo $A; echo oh >&2; exit 3")
        assert (done.returncode, done.stdout, done.stderr) == (3, "b=c\n", "oh\n")
        Node.get(name).start_pod("sleep", "600")
        assert remains(name)
    finally:
        assert cli("down", name).returncode == 0
    assert remains(name) == []
    assert cli("down", name).returncode == 0
    assert "no node named" in cli("exec", name, "--", "true").stderr


def test_a_failed_boot_leaves_nothing(name: str, tmp_path: Path) -> None:
    with pytest.raises(LabError, match="did not boot"):
        Node.up(name, "no-gpu", binds={tmp_path / "absent": "/mnt"})
    assert remains(name) == []


@pytest.mark.parametrize("bad", ["", "..", "../rootfs", "a/b", "-a"])
def test_a_name_cannot_be_a_path(bad: str) -> None:
    with pytest.raises(LabError, match="bad node name"):
        Node(bad)


def test_nodes_started_at_once_stay_apart(name: str) -> None:
    names = [f"{name}-{letter}" for letter in "abc"]
    try:
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(lambda each: cli("up", each, "--scenario", "no-gpu"), names))
        assert [result.returncode for result in results] == [0, 0, 0], results
        Node(names[0]).down()
        for survivor in names[1:]:
            assert run("ssh", "-F", Node(survivor).ssh_config, survivor, "hostname").stdout == f"{survivor}\n"
    finally:
        for each in names:
            Node(each).down()


def test_pyinfra_and_both_users_reach_root(boot: Boot) -> None:
    node = boot("no-gpu")
    deployed = run(sys.executable, "-m", "pyinfra", "-y", node.inventory, "exec", "--", "id")
    assert f"[{node.name}] uid=0(root)" in deployed.stdout + deployed.stderr
    ssh = ("ssh", "-F", node.ssh_config, "-l", lab.PASSWORD_USER, node.name)
    assert "password is required" in run(*ssh, "sudo -n true").stderr
    assert run(*ssh, "sudo -S id -u", input=f"{lab.SUDO_PASSWORD}\n").stdout == "0\n"


def test_a_reboot_keeps_the_disk_and_the_address_only(boot: Boot) -> None:
    node = boot("containerd-2")
    node.exec("touch", "/etc/mark", "/var/mark", "/dev/mark", "/run/mark", check=True)
    node.exec("rm", "/dev/nvidia0", check=True)
    node.start_pod("sleep", "600")
    node.reboot()
    listed = run("ssh", "-F", node.ssh_config, node.name, "ls /*/mark /dev/nvidia0")
    assert listed.stdout.split() == ["/dev/nvidia0", "/etc/mark", "/var/mark"]
    assert node.exec("pgrep", "sleep").stdout == ""
    assert node.pod("true").returncode == 0


def test_a_node_that_reboots_itself_comes_back_and_still_goes_away(boot: Boot) -> None:
    node = boot("no-gpu")
    before, started = node.boot_id, time.monotonic()
    node.exec("systemctl", "reboot")
    assert wait_until(lambda: node.boot_id not in ("", before), seconds=60)
    uptime = float(run("ssh", "-F", node.ssh_config, node.name, "cat /proc/uptime").stdout.split()[0])
    assert uptime <= time.monotonic() - started + 1
    assert node.pod("true").returncode == 0
    node.exec("systemctl", "reboot")
    node.down()
    assert remains(node.name) == []
    assert run("pgrep", "--full", node.name).stdout == ""


def test_each_node_keeps_a_system_uuid_of_its_own(boot: Boot) -> None:
    first, second = boot("no-gpu"), boot("no-gpu")
    before = first.system_uuid
    first.reboot()
    shown = [node.exec("cat", "/sys/class/dmi/id/product_uuid").stdout for node in (first, second)]
    assert shown == [f"{before}\n", f"{Node.get(second.name).system_uuid}\n"]
    assert uuid.UUID(before) != uuid.UUID(second.system_uuid)
    assert first.exec("cat", "/sys/class/mem/null/dev").stdout == "1:3\n", "the other classes must stay"


def test_a_power_cut_gives_no_process_a_last_word(boot: Boot) -> None:
    node = boot("no-gpu")
    witness = ("systemd-run", "--property=ExecStopPost=touch /var/last-word", "sleep", "600")
    node.exec(*witness, check=True)
    node.exec("touch", "/etc/mark", "/run/mark", check=True)
    node.start_pod("sleep", "600")
    node.cut_power()
    assert node.exec("sh", "-c", "ls /*/mark /var/last-word").stdout == "/etc/mark\n"
    assert node.exec("pgrep", "sleep").stdout == ""
    assert node.pod("true").returncode == 0
    node.exec(*witness, check=True)
    node.reboot()
    assert node.exec("ls", "/var/last-word").returncode == 0, "a shutdown must leave the witness's file"


def test_overlays_win_and_binds_are_read_only(boot: Boot, tmp_path: Path) -> None:
    for path in ("etc/containerd/config.toml", "lib/extra", "tmp/extra"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text("version = 2\n")
    node = boot("no-gpu", overlay=tmp_path, binds={tmp_path: "/mnt/bound"})
    shown = node.exec("cat", "/etc/containerd/config.toml", "/usr/lib/extra", "/mnt/bound/lib/extra")
    assert shown.stdout == "version = 2\n" * 3
    assert node.exec("stat", "-c", "%a", "/tmp").stdout == "1777\n"
    assert "Read-only" in node.exec("touch", "/mnt/bound/new").stderr
    assert node.pod("true").returncode == 0, "containerd's defaults must be able to run a pod"


@pytest.mark.conda
def test_a_python36_node_has_no_other_python(boot: Boot) -> None:
    node = boot("operator-missing-mounts", python36=True)
    assert node.exec("sh", "-c", "command -v python3 python").stdout == ""
    script = "import ctypes, sys; ctypes.CDLL('libnvidia-ml.so.1'); print(sys.version_info[:2])"
    assert node.exec("/usr/libexec/platform-python", "-c", script).stdout == "(3, 6)\n"
    listed = node.pod("nvidia-smi", "-L", handler="nvidia", env={"NVIDIA_VISIBLE_DEVICES": "all"})
    assert listed.stdout.count("UUID") == 2
