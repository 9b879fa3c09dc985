"""`@openssh/HOST`: a pyinfra connector that runs the system's `ssh`."""

import contextlib
import random
import shlex
import shutil
import time
from collections.abc import Iterable, Iterator
from typing import Any

from pyinfra.api import Host, State
from pyinfra.api.exceptions import ConnectError
from pyinfra.api.output import echo
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.util import run_local_process

from gpunode.errors import HostError
from gpunode.transport.capture import CommandCapture
from gpunode.transport.connector import ShellConnector
from gpunode.transport.process import Process
from gpunode.transport.shell import Shell
from gpunode.transport.ssh.destination import destination_of
from gpunode.transport.ssh.login import SSH_FAILED, Login


class OpenSSHConnector(ShellConnector):
    """Connects to hosts with the system's `ssh`, and so with all of your OpenSSH set-up.

    It takes the same `ssh_*` data as pyinfra's `@ssh`.

    .. code:: shell

        pyinfra @openssh/gpu-01.example.com deploys/gpu_node.py
    """

    data_cls, data_meta = SSHConnector.data_cls, SSHConnector.data_meta

    def __init__(self, state: State, host: Host) -> None:
        super().__init__(state, host)
        self.shell = Shell(host, self._start)
        self._name = self.data["ssh_hostname"] or host.name
        self._login: Login | None = None

    @staticmethod
    def make_names_data(name: str) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
        if not name:
            raise ConnectError("@openssh needs a host, as in @openssh/gpu-01")
        yield f"@openssh/{name}", {"ssh_hostname": name}, []

    def connect(self) -> None:
        for retries_left in range(self.data["ssh_connect_retries"], -1, -1):
            try:
                with self._logged_in():
                    return
            except OSError as error:
                if not retries_left or "Permission denied" in str(error):
                    raise ConnectError(str(error)) from None
            delays = self.data["ssh_connect_retry_min_delay"], self.data["ssh_connect_retry_max_delay"]
            time.sleep(random.uniform(*delays))

    def disconnect(self) -> None:
        if self._login:
            self._login.close()

    def has_lost_connection(self, capture: CommandCapture) -> bool:
        return capture.status == SSH_FAILED and not (self._login and self._login.is_alive())

    def reconnect(self) -> None:
        if self._login:
            self._login.close(for_good=True)
        self.connect()

    @contextlib.contextmanager
    def _logged_in(self) -> Iterator[list[str]]:
        """Yield the ssh command. A failure is an `OSError`, with which pyinfra fails only this host."""
        with contextlib.ExitStack() as using:
            try:
                self._login = self._login or Login(destination_of(self.host, self._name, self.data))
                ssh = using.enter_context(self._login.in_use())
            except HostError as error:
                raise ConnectionError(str(error)) from None
            yield ssh

    @contextlib.contextmanager
    def _start(self, command: str, pty: bool) -> Iterator[Process]:
        with self._logged_in() as ssh:
            arguments = [*ssh, "-tt" if pty else "-T", "--", self._name, command]
            with contextlib.closing(Process(arguments)) as process:
                yield process

    def check_can_rsync(self) -> None:
        if not shutil.which("rsync"):
            raise NotImplementedError("rsync is not installed on this machine.")

    def rsync(
        self,
        src: str,
        dest: str,
        flags: Iterable[str],
        print_output: bool = False,
        print_input: bool = False,
        **arguments: Any,
    ) -> bool:
        as_user = ["-u", user] if (user := arguments.get("_sudo_user")) else []
        remote = shlex.join(["sudo", *as_user, "rsync"]) if arguments.get("_sudo") else "rsync"
        with self._logged_in() as ssh:
            options = shlex.join(["--rsh", shlex.join([*ssh, "-T"]), "--rsync-path", remote])
            # As with `@ssh`, the shell expands the source, the destination and the flags.
            command = f"rsync {' '.join(flags)} {options} {src} {shlex.quote(self._name)}:{dest}"
            if print_input:
                echo(f"{self.host.print_prefix}>>> {command}", err=True)
            status, output = run_local_process(command, None, None, print_output, self.host.print_prefix)
        if status:
            raise OSError(output.stderr)
        return True
