"""The installer that performs a stage's actions on one host, under the host's lock."""

import contextlib
import shlex
import time
from collections.abc import Callable, Iterator

from gpunode.errors import HostError
from gpunode.fleet.host_reader import HostReader
from gpunode.fleet.install import controller_files, files, packages, reboot, repo_backup
from gpunode.fleet.install.redact import without_secrets
from gpunode.fleet.install.stage_planner import OutdatedError
from gpunode.fleet.lock import HostLock
from gpunode.model.settings import Settings
from gpunode.onhost.system.tree import Tree
from gpunode.plan.bootstrap import actions, probe
from gpunode.plan.bootstrap.actions import Action
from gpunode.transport import script as shell
from gpunode.transport.base import Transport
from gpunode.transport.script import Result, must_succeed

STEP_SECONDS = 2 * 3600  # DKMS builds a driver for each installed kernel.
START_SECONDS = 300
RETRY_SECONDS = 2.0
TIMED_OUT = 124
RUNNING = ("running", "waiting", "exited", "listening", "mounted")


class HostInstaller:
    """The `plan.bootstrap.installer.Installer` of a live host."""

    def __init__(
        self, transport: Transport, lock: HostLock, settings: Settings, say: Callable[[str], None]
    ) -> None:
        self._transport, self._lock, self._settings, self._say = transport, lock, settings, say
        self._repo_backup = repo_backup.RepoBackup(transport)
        self._refresh_warnings = ""

    def probe(self) -> probe.Probe:
        return probe.parse(self._transport.run_script(probe.SCRIPT).output)

    def is_controller(self, boot_id: str) -> bool:
        """Compare only the kernel's boot id, which a controller in a container shares with its host."""
        return boot_id.partition("/")[0] == Tree().text_or_empty(reboot.BOOT_ID).strip()

    def check(self, action: Action) -> None:
        if isinstance(action, actions.Fetch):
            controller_files.check(action)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock.held():
            self._wait_for_other_installs()  # Before a drain, and before the host is read again.
            yield

    def perform(self, action: Action) -> None:
        # A reboot during someone else's kernel upgrade could leave the host unable to boot.
        must_wait = isinstance(action, actions.Install | actions.RunCommand | actions.Reboot)
        if must_wait and self._wait_for_other_installs():
            raise OutdatedError
        try:
            self._perform(action)
        except HostError as error:
            paths = self._repo_backup.restore(self._lock.fence)
            undone = f"\nThese files were restored, so that the host can still update: {', '.join(paths)}."
            raise HostError(self._masked(str(error)) + (undone if paths else "")) from None

    def _masked(self, text: str) -> str:
        return without_secrets(text, self._settings)

    def _wait_for_other_installs(self) -> bool:
        """Wait until no other package manager is running, and return whether any was."""
        deadline = None
        while holders := self._transport.run_script(packages.LOCK_HOLDERS).output.strip():
            deadline = self._wait_for_lock(holders.splitlines()[0], deadline)
        return deadline is not None

    def _wait_for_lock(self, holder: str, deadline: float | None) -> float:
        """Sleep for one retry interval and return the deadline. Raise `HostError` once it has passed."""
        seconds = self._settings.package_lock_timeout
        if deadline is None:
            deadline = time.monotonic() + seconds
            self._say(f"waiting up to {seconds} s for the package lock: {holder}")
        elif time.monotonic() >= deadline:
            raise HostError(
                f"another process held the package lock for {seconds} s (gpu_package_lock_timeout): {holder}"
            )
        time.sleep(RETRY_SECONDS)
        return deadline

    def _perform(self, action: Action) -> None:
        if isinstance(action, actions.PutFile | actions.MoveAside | actions.Fetch):
            must_succeed(self._transport.run_script(self._lock.fence))
        if isinstance(action, actions.PutFile | actions.Fetch):
            self._repo_backup.save(action.path)
        match action:
            case actions.PutFile():
                files.put(self._transport, action)
            case actions.MoveAside():
                files.move_aside(self._transport, action)
            case actions.Fetch():
                self._repo_backup.note_new_keys(action)
                files.fetch(self._transport, action, self._settings)
            case actions.Refresh() | actions.Install() | actions.Hold():
                self._manage_packages(action)
            case actions.RunCommand():
                must_succeed(self._run_step_retrying(shlex.join(action.argv)))
            case actions.Service():
                self._manage_service(action)
            case actions.Reboot():
                seconds = self._settings.reboot_timeout
                with self._lock.across_reboot(seconds + 2 * reboot.SETTLE_SECONDS):
                    reboot.reboot(self._transport, self._lock.fence, seconds)

    def _run_step(self, script: str) -> Result:
        variables = shell.exports({**packages.ENVIRONMENT, **files.proxies(self._settings)})
        deadline = time.monotonic() + STEP_SECONDS
        try:
            result = self._transport.run_script(self._lock.fence + variables + shell.detached(script))
            while result.output == shell.STILL_RUNS:
                if time.monotonic() >= deadline:
                    raise HostError(f"the step did not finish in {STEP_SECONDS} s; see {shell.STEP_LOG}")
                result = self._transport.run_script(shell.awaited(shell.PULSE_SECONDS))
        except HostError as error:
            raise HostError(f"{error}. The step keeps running on the host until it finishes") from None
        # Mask before lines are cut short, since a cut line could end in half a secret.
        return Result(result.status, self._masked(result.output)) if result.status else result

    def _run_step_retrying(self, script: str) -> Result:
        deadline = None
        while (result := self._run_step(script)).status and (busy := packages.BUSY.search(result.output)):
            deadline = self._wait_for_lock(busy[0].strip(), deadline)
        return result

    def _manage_packages(self, action: actions.Refresh | actions.Install | actions.Hold) -> None:
        result = self._run_step_retrying(packages.script(action))
        if result.status:
            earlier = self._refresh_warnings if isinstance(action, actions.Install) else ""
            raise HostError(f"{action.manager} said:\n{result.log_tail()}{earlier}")
        if isinstance(action, actions.Refresh):
            self._check_refresh(repo_backup.fetch_warnings(result))

    def _check_refresh(self, warnings: list[str]) -> None:
        tail = Result(0, self._masked("\n".join(warnings))).log_tail() if warnings else ""
        if warnings and repo_backup.names_our_repository(self._transport, warnings):
            raise HostError(f"apt said:\n{tail}")
        for line in tail.splitlines():
            self._say(f"apt said: {line}")
        self._refresh_warnings = tail and f"\nEarlier:\n{tail}"
        self._repo_backup.discard()

    def _manage_service(self, action: actions.Service) -> None:
        unit = shlex.quote(action.unit)
        properties = "NeedDaemonReload,SubState,UnitFileState"
        shown = self._transport.run_script(f"systemctl show --property {properties} {unit}")
        if shown.status:
            raise HostError(f"`systemctl show` failed:\n{shown.log_tail()}")
        commands = _service_commands(action, set(shown.output.split()))
        script = " && ".join(f"timeout {START_SECONDS} {command}" for command in commands)
        if commands and (result := self._run_step(script)).status:
            timed_out = (
                f"the service did not start in {START_SECONDS} s" if result.status == TIMED_OUT else None
            )
            journal = f"journalctl --quiet --boot --output cat --lines 10 --unit {unit}"
            log = self._transport.run_script(journal)
            said = HostReader("", self._transport, with_kind_nodes=False).ask(words=log.output)
            tail = Result(log.status, self._masked(str(said.get("words", "")))).log_tail()
            raise HostError(f"{timed_out or result.log_tail()}\nIts log ends:\n{tail}")


def _service_commands(action: actions.Service, state: set[str]) -> list[str]:
    """Return the commands that a service still needs. `state` has the lines of `systemctl show`."""
    unit = shlex.quote(action.unit)
    commands = ["systemctl daemon-reload"] if "NeedDaemonReload=yes" in state else []
    # Enabled first, so that a service that is slow to start is not lost at the next boot.
    if not state & {"UnitFileState=enabled", "UnitFileState=static"}:
        commands.append(f"systemctl enable {unit}")
    is_running = any(f"SubState={running}" in state for running in RUNNING)
    if action.state == "restarted" and is_running:
        commands.append(f"systemctl restart {unit}")
    elif action.state != "at-boot" and not is_running:
        commands.append(f"systemctl start {unit}")
    return commands
