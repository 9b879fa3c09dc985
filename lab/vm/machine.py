"""A node with its own kernel, as this machine sees it: a disk image, a QEMU, and SSH as the only way in."""

import json
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.cache.host_tools import install_host_tools
from lab.commands import LabError, run, wait_until
from lab.disk import LAB_FOLDER, Disk
from lab.machine import BOOT_MARK, ENVIRONMENT, Machine
from lab.vm.chroot import run_in

_TOOLS = {"qemu-system-x86_64": "qemu-system-x86", "mke2fs": "e2fsprogs", "ssh": "openssh-client"}
# QEMU starts GRUB, which reads /boot from the disk at each boot.
_FINISH_DISK = f"""
run-parts --exit-on-error {LAB_FOLDER}/imaging.d
grub-mkimage -O i386-pc -p '(hd0)/boot/grub' -o /boot/grub/core.img biosdisk ext2 linux normal
"""


class VirtualMachine(Machine):
    patience_seconds = 900  # Enough for emulation with other work on every core.

    def define(self, disk: Disk) -> None:
        install_host_tools(_TOOLS)
        for option in disk.nspawn_options:
            if option.startswith("--bind-ro="):  # A volume needs nothing, since the disk is no overlay.
                source, _, path = option.removeprefix("--bind-ro=").rpartition(":")
                run("cp", "--recursive", "--no-target-directory", source, disk.locate(path))
        upper, image = self.folder / "upper", self.folder / "disk.img"
        run_in(disk.layers, upper, _FINISH_DISK, then=("mke2fs", "-t", "ext4", "-d", "root", image, "4G"))
        (upper / "boot/grub/core.img").rename(self.folder / "grub.img")
        shutil.rmtree(upper)
        arguments = [
            *("-accel", "tcg", "-m", "2G", "-nodefaults", "-display", "none", "-serial", "stdio"),
            # With cmpxchg16b, QEMU 7.2 now and then corrupts the flags register, and the kernel panics.
            *("-cpu", "qemu64,-cx16,-svm"),
            *("-uuid", (self.folder / "system_uuid").read_text(), "-kernel", str(self.folder / "grub.img")),
            # What the node has sent to its disk outlives QEMU, in this machine's page cache.
            *("-drive", f"file={image},format=raw,if=virtio,cache=unsafe", "-device", "virtio-rng"),
            *("-netdev", f"user,id=lab,restrict=on,hostfwd=tcp:{self.network.addresses()[1]}:22-:22"),
            *("-device", "virtio-net,netdev=lab,romfile="),
            *("-device", "pvpanic"),  # A panic ends QEMU, so that nothing waits for the node.
        ]
        (self.folder / "boot.json").write_text(json.dumps(arguments))

    def power_off(self) -> None:
        if self._group.is_populated():
            self.exec("systemctl", "poweroff")
            wait_until(lambda: not self._group.is_populated(), seconds=self.patience_seconds)
        self._group.destroy()

    def kill(self) -> None:
        self._group.destroy()

    def command(self, *argv: str) -> list[str]:
        if not self._group.is_populated():
            raise LabError(f"node {self.name} is not running")
        return self._ssh("--", self.name, shlex.join(["exec", "env", "-iC/", *ENVIRONMENT, *argv]))

    def root(self) -> Path:
        raise LabError(f"node {self.name} has its own kernel, so its files are reached only by a command")

    def boot_id(self) -> str:
        ask = f"test -e {BOOT_MARK} && cat /proc/sys/kernel/random/boot_id"
        # QEMU takes a connection even while the node is down, and then passes it on only after a long pause.
        command = self._ssh("-oConnectTimeout=20", "--", self.name, ask)
        return subprocess.run(command, input="", capture_output=True, text=True).stdout.strip()

    @contextmanager
    def reach(self, socket: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            near = Path(folder, "socket")
            self.must("true")  # It opens the shared connection.
            run(*self._ssh("-Oforward", f"-L{near}:{socket}", "--", self.name))
            try:
                yield near
            finally:
                subprocess.run(
                    self._ssh("-Ocancel", f"-L{near}:{socket}", "--", self.name), capture_output=True
                )

    def _launch_command(self, arguments: list[str]) -> list[str]:
        self._group.path.mkdir(exist_ok=True)
        enter = ("nsenter", f"--net={self.network.namespace}")
        return [*self._group.joining(), *enter, "qemu-system-x86_64", *arguments]

    def _ssh(self, *arguments: str) -> list[str]:
        """Commands share one connection, since a login takes seconds. It ends when the node goes down."""
        return [
            *("ssh", "-F", str(self.folder / "ssh_config"), "-lroot", "-oBatchMode=yes", "-oLogLevel=error"),
            # A socket's path must be short.
            *("-oControlMaster=auto", "-oControlPersist=yes", "-oControlPath=/run/gpunode-lab-%C"),
            *("-oServerAliveInterval=5", f"-oServerAliveCountMax={self.patience_seconds // 5}", *arguments),
        ]
