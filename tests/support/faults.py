"""A lab node with a running pod, the means to plant faults in it, and what must hold after any of them."""

import contextlib
import json
import re
import shlex
import subprocess
from pathlib import Path

from gpunode.errors import HostError
from gpunode.fleet.session import Session, settings_from
from gpunode.onhost.main import REPLY_MARK
from gpunode.transport import payload
from lab.commands import wait_until
from tests.support.hosts import Answering
from tests.support.nodes import Bench
from tests.support.project import PROJECT

CONFIG = "/etc/containerd/config.toml"
JOURNAL = "/var/lib/gpunode/journal.json"
TRIPWIRE = "/run/tripwire"

# Steps that tests name, as patterns.
FIRST_STEP = ".*"
RESTART = r"systemctl restart \S+"
AFTER_RESTART = "verify"

# Traps. Their parent is the process that makes the change.
KILL = "kill -KILL $PPID"
HOLD = f"touch {TRIPWIRE}/held; until [ -e {TRIPWIRE}/go ]; do sleep 0.1; done"

LAST_WORDS = "cannot load a config that names nvidia"
# Only as a service, and only with the changed config: the validator and a rollback get the real daemon.
FAULTY_DAEMON = f"""#!/bin/sh
if [ -n "$INVOCATION_ID" ] && grep -qrs nvidia {CONFIG} /etc/rancher/k3s; then
    case $(cat /etc/gpunode-lab/daemon-fault) in
        refuses) echo "{LAST_WORDS}" >&2; exit 1 ;;
        hangs) exec sleep infinity ;;
        dies) (until systemctl -q is-active "${{0##*/}}"; do sleep 0.2; done; sleep 2; kill -KILL $$) & ;;
    esac
fi
exec "/usr/lib/gpunode-lab/real/${{0##*/}}" "$@"
"""

LISTING = r"""
find /etc -path /etc/gpunode-lab -prune -o -printf '%p\t%y %m %U %l\n' -type f -exec sha256sum {} +
find /dev -xdev ! -type d \( -path '/dev/nvidia*' -o -path '/dev/char/*' \) -printf '%p\t%y %m %U %l\n'
"""
LEFTOVERS = """
find /etc /dev /var/lib/gpunode -name '*.gpunode-*' 2>/dev/null || true
find /run /sys/fs/cgroup -maxdepth 2 -name 'gpunode-check-*' 2>/dev/null || true
"""


def is_scratch(path):
    return ".gpunode-" in path


def kind_of(step):
    """Its verb, and the directory under / that it acts in."""
    return re.match(r"(systemctl|container) \S+|\w+ /\w+|\w+", step).group()


def ends_of_each_kind(steps):
    last, first = ({kind_of(step): step for step in order} for order in (steps, reversed(steps)))
    return [step for step in steps if step in (first[kind_of(step)], last[kind_of(step)])]


class Trial(Bench):
    """Drives gpunode in this process, since a controller's start costs more than the run."""

    def __init__(self, node, **settings):
        super().__init__(node)
        self.settings = settings
        self._install("/usr/local/bin/python3", Path(PROJECT, "tests/faults/tripwire.py").read_text())
        self.set_traps({})
        self.start_pod()
        self.original = self.files()
        self._seen = []

    def start_pod(self):
        self._pod_pid = self.node.start_pod("sleep", "86400", handler="runc")
        self._pod = self._pod_identity()

    # Faults

    def set_traps(self, traps):
        script = f"rm -rf {TRIPWIRE}; mkdir {TRIPWIRE}; touch {TRIPWIRE}/steps; cat >{TRIPWIRE}/traps"
        self.node.exec("sh", "-ec", script, input=json.dumps(traps), check=True)

    def steps(self):
        """Those that the last change got to."""
        return self.sh(f"cat {TRIPWIRE}/steps").splitlines()

    def release(self):
        self.sh(f"touch {TRIPWIRE}/go")

    def await_end(self):
        self.sh(f"timeout 120 tail --pid $(cat {TRIPWIRE}/pid) --sleep-interval 0.1 --follow /dev/null")

    def make_daemon_faulty(self, program="/usr/bin/containerd"):
        """Restarts it, or its new binary would count as a change that is waiting."""
        self.sh(f"mkdir /usr/lib/gpunode-lab/real; mv {program} /usr/lib/gpunode-lab/real")
        self._install(program, FAULTY_DAEMON)
        self.sh(f"systemctl restart {Path(program).name}")

    def daemon_fault(self, name):
        self.write("/etc/gpunode-lab/daemon-fault", name or "")

    def _install(self, path, script):
        self.node.exec("install", "/dev/stdin", path, input=script, check=True)

    # Runs

    @contextlib.contextmanager
    def held_at(self, step, command):
        """Gives a real controller, whose change waits at `step` until it is released."""
        self.set_traps({step: HOLD})
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = ["env", "--default-signal=INT", *command]  # A shell's background jobs ignore it.
        with subprocess.Popen(command, cwd=PROJECT, text=True, start_new_session=True, **pipes) as controller:
            try:
                is_held = ("test", "-e", f"{TRIPWIRE}/held")
                assert wait_until(lambda: self.node.exec(*is_held).returncode == 0, self.seconds)
                yield controller
            finally:
                controller.kill()

    def session(self, over_ssh=False, **settings):
        login = ["ssh", "-F", self.node.ssh_config, self.node.name, "sudo", "sh", "-c"]
        command = [*login, shlex.quote(payload.command())]
        if not over_ssh:
            command = self.node.command("sh", "-c", payload.command())

        def ask(request):
            done = subprocess.run(
                command, input=payload.stdin(request), capture_output=True, text=True, timeout=self.seconds
            )
            if REPLY_MARK not in done.stdout:
                raise HostError(done.stderr)
            return json.loads(done.stdout.partition(REPLY_MARK)[2])

        data = {f"gpu_{key}": value for key, value in (self.settings | settings).items()}
        return Session(self.node.name, Answering(ask), settings_from(data))

    def apply(self, traps=None, over_ssh=False):
        session = self.session(over_ssh)
        return self._carry_out(session, session.plan(), traps)

    def revert_all(self, traps=None):
        session = self.session(revert="all")
        return self._carry_out(session, session.plan_revert(), traps)

    def _carry_out(self, session, plan, traps):
        if not plan.is_revert:
            found = [finding.rule for finding in plan.findings]
            assert ("apply-interrupted" in found) == self.has_open_run(), found
        self.set_traps(traps or {})
        report = session.apply(plan)
        if report.outcome == "unknown":
            self.await_end()
        self.look()
        return report

    # What the node shows

    def files(self):
        files = {}
        for line in self.sh(LISTING).splitlines():
            path, state = line.split("\t") if line.startswith("/") else line.split("  ", 1)[::-1]
            files[path] = files.get(path, "") + state.strip()
        return files

    def look(self):
        """Notes the files, to be judged once their new state is known."""
        self._seen.append(self.files())

    def has_open_run(self):
        journal = self.node.exec("cat", JOURNAL)
        return journal.returncode == 0 and any(run["open"] for run in json.loads(journal.stdout)["runs"])

    def _pod_identity(self):
        """Its PID, while it lives, and its start time."""
        return self.sh(f"grep -v ') Z ' /proc/{self._pod_pid}/stat | cut -d ' ' -f 1,22")

    # What must hold

    def assert_recovers(self):
        """The promise for every fault, to be checked once the fault itself is over."""
        self.look()
        report = self.apply()
        assert report.status in ("changed", "healthy"), report.model_dump_json(indent=1)
        assert self.lists_gpus()
        plan = self.session().plan()
        assert plan.is_empty and not plan.findings, plan.findings
        assert self.sh("systemctl is-enabled gpunode-devices") == "enabled"
        self.assert_files_were_whole(self._seen[-1])
        self._assert_at_rest()

    def assert_files_were_whole(self, new):
        for files in self._seen:
            for path in {*files, *self.original}:
                assert is_scratch(path) or files.get(path) in (self.original.get(path), new.get(path)), path
        self._seen = []

    def assert_as_before(self):
        """The old files, and an engine that runs pods with them."""
        assert self.files() == self.original
        assert self.sh("systemctl list-units --no-legend --state=active 'gpunode-*'") == ""
        pod = self.node.pod("true")
        assert pod.returncode == 0, pod.stderr
        assert not self.has_open_run()
        self._assert_at_rest()

    def assert_rolled_back(self, report, cause):
        assert report.outcome == "rolled-back" and cause in report.message, report.message
        self.assert_as_before()

    def assert_reverts(self):
        """This also leaves the node as new, for another step."""
        report = self.revert_all()
        assert not report.is_bad, report.message
        self.assert_as_before()
        assert 'no runtime for "nvidia"' in self.node.pod("true", handler="nvidia").stderr
        self.sh("rm -r /var/lib/gpunode")

    def _assert_at_rest(self):
        assert self.sh(LEFTOVERS) == ""
        assert self._pod_identity() == self._pod != ""
