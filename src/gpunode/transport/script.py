"""Shell scripts that run as root. They travel on stdin, so no command line or log holds their text."""

import shlex
from dataclasses import dataclass

from gpunode.errors import HostError
from gpunode.onhost.journal import lock as run_lock
from gpunode.onhost.redact.masking import scrub
from gpunode.onhost.system.commands import SYSTEM_PATH

DIRECTORY, STEP_LOCK = run_lock.RUN_DIRECTORY, run_lock.STEP_LOCK
STEP_LOG, STEP_STATUS = f"{DIRECTORY}/step.log", f"{DIRECTORY}/step.status"
# A host that loses its power closes no connection. So no command waits longer than this for a step.
PULSE_SECONDS = 30
STILL_RUNS = "gpunode-step-still-runs"
LAST_LINES = 15
# A power cut could empty the files that a step has just written, and no later run would write them again.
# A plain `sync` would also wait for the data disks, and for ever on a dead NFS server.
SYNC = "sync -f /etc /usr /var /boot"


@dataclass(frozen=True)
class Result:
    status: int
    output: str  # stdout and stderr together.

    def log_tail(self) -> str:
        lines = [line for line in self.output.splitlines() if line.strip()]
        shown = scrub("\n".join(lines[-LAST_LINES:])).split("\n")
        return "\n".join(line[:500] for line in shown) or f"exit status {self.status}"


def must_succeed(result: Result) -> None:
    if result.status:
        raise HostError(result.log_tail())


def exports(variables: dict[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


PREAMBLE = "umask 022\n" + exports({"PATH": SYSTEM_PATH, "LC_ALL": "C"})


def detached(script: str) -> str:
    """Return a script that runs `script` as a step that outlives the connection, and ends as `awaited` does.

    The step has a session and a scope of its own, and writes only to files. It holds `STEP_LOCK`, which
    the next run waits for. With -o, no daemon that the step starts inherits the lock.
    """
    whole = shlex.quote(f"(\n{script}\n) </dev/null >{STEP_LOG} 2>&1; echo $? >{STEP_STATUS}\n{SYNC}\n")
    return f"""
rm -f {STEP_STATUS} {STEP_LOG}
scope='systemd-run --scope --quiet'
$scope true >/dev/null 2>&1 || scope=
printf %s {whole} |
    timeout {PULSE_SECONDS} sh -c "setsid -w $scope flock -o {STEP_LOCK} sh; :" >/dev/null 2>&1
{awaited(0)}"""


def awaited(seconds: int) -> str:
    """Return a script that waits for the step and gives its last output and status, or `STILL_RUNS`."""
    return f"""
flock -w {seconds} {STEP_LOCK} true || {{ printf {STILL_RUNS}; exit; }}
tail -c 20000 {STEP_LOG}
[ -s {STEP_STATUS} ] || {{ echo 'The step was killed, or the host was restarted under it.'; exit 1; }}
exit "$(cat {STEP_STATUS})"
"""
