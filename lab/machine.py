"""A node as this machine sees it: a folder, a network, a cgroup and a systemd-nspawn."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab.cache.store import cache_root
from lab.commands import LabError, wait_until
from lab.control_group import ControlGroup
from lab.disk import Disk
from lab.network import Network

ENVIRONMENT = (
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME=/root",
    "LANG=C.UTF-8",
)
BOOT_MARK = "/run/gpunode-lab/booted"

_FOUNDER = "founder"
_INIT_GROUP = "boot/payload/init.scope"
_SYSTEMD_POWER_OFF = 4  # Counted from SIGRTMIN.


class Machine:
    patience_seconds = 120  # For a boot, or for one call to its engine.

    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
            raise LabError(
                f"bad node name {name!r}: use up to 63 letters, digits, dots, dashes and underscores"
            )
        self.name = name
        self.hostname = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")
        self.node_name = self.hostname.lower()  # As a kubelet on it registers.
        self.folder = cache_root() / "nodes" / name
        # Two caches may each have a node of this name.
        unique = f"gpunode-lab-{name}-{hashlib.sha256(bytes(cache_root())).hexdigest()[:6]}"
        self.network = Network(unique)
        self._group = ControlGroup(unique)
        # Only a node of a cluster has these. They are outside it, so they outlive its reboot.
        self.guest_network = Network(f"{unique}.guest")
        self.control_plane_group = ControlGroup(f"{unique}.control-plane")

    @property
    def founder(self) -> "Machine":
        """The node whose cluster this one joined, or else itself."""
        mark = self.folder / _FOUNDER
        return Machine(mark.read_text()) if mark.exists() else self

    @founder.setter
    def founder(self, machine: "Machine") -> None:
        (self.folder / _FOUNDER).write_text(machine.name)

    def joiners(self) -> list["Machine"]:
        """The nodes that joined this one's cluster."""
        found = []
        # Other processes remove their nodes meanwhile.
        for folder in sorted(self.folder.parent.glob("*")):
            with suppress(FileNotFoundError):
                if (folder / _FOUNDER).read_text() == self.name:
                    found.append(Machine(folder.name))
        return found

    def define(self, disk: Disk) -> None:
        arguments = [
            *(
                str(self.folder),
                ":".join(map(str, disk.layers)),
                str(self._group.hierarchy),
                str(self._group.path),
            ),
            *(
                f"--machine={self.hostname}",
                f"--network-namespace-path={self.network.namespace}",
                *disk.nspawn_options,
            ),
        ]
        (self.folder / "boot.json").write_text(json.dumps(arguments))

    def boot(self) -> None:
        """Return once every unit of the boot has started or failed."""
        arguments = json.loads((self.folder / "boot.json").read_text())
        console = self.folder / "console.log"
        with console.open("w") as log:
            subprocess.run(
                ["setsid", "--fork", *self._launch_command(arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={"PATH": os.environ["PATH"]},
                umask=0o022,
                check=True,
            )
        # A boot that fails at once is gone before it is seen, but leaves its last words.
        wait_until(lambda: self._group.is_populated() or console.stat().st_size, seconds=30)
        wait_until(lambda: not self._group.is_populated() or self._has_booted(), self.patience_seconds)
        if not self._has_booted():
            raise LabError(f"node {self.name} did not boot:\n{console.read_text(errors='replace')[-3000:]}")

    def power_off(self) -> None:
        if init := self._init_pid():
            os.kill(init, signal.SIGRTMIN + _SYSTEMD_POWER_OFF)
            wait_until(lambda: not self._group.is_populated(), seconds=20)
        self._group.destroy()

    def kill(self) -> None:
        # The kernel takes the whole PID namespace down with its init, so no process sees another one die.
        if init := self._init_pid():
            os.kill(init, signal.SIGKILL)
        self._group.destroy()

    def destroy(self) -> None:
        """Works from any state, a half-made one too."""
        for joiner in self.joiners():
            joiner.destroy()
        self._group.destroy()
        self.control_plane_group.destroy()
        self.guest_network.destroy()
        self.network.destroy()
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def command(self, *argv: str) -> list[str]:
        """The command line that runs `argv` in the node as root."""
        init = self._running_init_pid()
        # Joining the node's cgroup lets runc work from here, and lets `destroy` find the process.
        join = self._group.joining(_INIT_GROUP)
        enter = ("setpriv", "--bounding-set=-sys_module", "nsenter", f"--target={init}", "--all")
        return [*join, *enter, "/usr/bin/env", "-i", *ENVIRONMENT, *argv]

    def exec(self, *argv: str, input: str | None = None) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            self.command(*argv),
            input=input or "",
            capture_output=True,
            text=True,
            errors="replace",
            umask=0o022,
        )
        return subprocess.CompletedProcess(argv, done.returncode, done.stdout, done.stderr)

    def must(self, *argv: str, input: str | None = None) -> str:
        done = self.exec(*argv, input=input)
        if done.returncode != 0:
            raise LabError(f"in node {self.name}, {' '.join(argv)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def root(self) -> Path:
        """The running node's /. An absolute link under it leads back to this machine."""
        return Path(f"/proc/{self._running_init_pid()}/root")

    @contextmanager
    def reach(self, socket: str) -> Iterator[Path]:
        """A path on this machine that leads to the node's Unix socket."""
        yield self.root() / socket.lstrip("/")

    def monotonic(self) -> float:
        """The node's clock, which starts again when the node reboots itself."""
        offsets = Path(f"/proc/{self._running_init_pid()}/timens_offsets")
        return time.monotonic() + (int(offsets.read_text().split()[1]) if offsets.exists() else 0)

    def boot_id(self) -> str:
        """Empty while the node is off or still booting."""
        try:
            root = self.root()
            found = (root / "proc/sys/kernel/random/boot_id").read_text().strip()
            return found if (root / BOOT_MARK.lstrip("/")).exists() else ""
        except (LabError, OSError):
            return ""

    def outer_pid(self, pid: int) -> int:
        """This machine's PID of the node's process."""
        depth = len(_pids_by_depth(self._running_init_pid())) - 1
        for candidate in self._group.pids():
            with suppress(OSError):
                if _pids_by_depth(candidate)[depth : depth + 1] == [pid]:
                    return candidate
        raise LabError(f"node {self.name} has no process {pid}")

    def _launch_command(self, arguments: list[str]) -> list[str]:
        return ["unshare", "--mount", "sh", str(Path(__file__).with_name("boot.sh")), *arguments]

    def _running_init_pid(self) -> int:
        init = self._init_pid()
        if init is None:
            raise LabError(f"node {self.name} is not running")
        return init

    def _init_pid(self) -> int | None:
        for pid in self._group.pids(under=_INIT_GROUP):
            with suppress(OSError):
                if re.search(r"^NSpid:\s+\d+\s+1$", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
                    return pid
        return None

    def _has_booted(self) -> bool:
        return bool(self.boot_id())


def _pids_by_depth(pid: int) -> list[int]:
    """Its PID in each namespace, from this machine's inwards."""
    status = Path(f"/proc/{pid}/status").read_text()
    return list(map(int, status.partition("NSpid:")[2].partition("\n")[0].split()))
