"""How a copy of an engine is started inside a sandbox, and what its exit means."""

import contextlib
import os
import re
import subprocess
import time
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional

from ..engines import log_tail
from ..redact.masking import scrub
from ..system import units
from ..system.commands import SYSTEM_PATH
from ..system.processes import pick_flags
from ..system.tree import Tree
from . import sandbox, unit_drift

SECONDS = 60
POLL_SECONDS = 0.01
DIRECTORY = "/dev/copy"  # In the sandbox's own /dev.
LOG = "/dev/copy.log"
# Through these a daemon would talk to systemd in the real service's name.
SERVICE_VARS = re.compile(r"NOTIFY_SOCKET|LISTEN_\w+|WATCHDOG_\w+|INVOCATION_ID|JOURNAL_STREAM")
# Errors that the sandbox may cause and a real restart would not: the old daemon frees its inotify instances.
SANDBOX_ERRORS = re.compile(
    r"/(?:sys|proc)/\S*: read-only file system|too many open files|no space left on device"
    r"|error while loading shared libraries|operation not permitted|permission denied|connection refused"
    r"|lookup \S+ on \S+|no such host|network is unreachable|failure in name resolution"
)


class Launch(NamedTuple):
    """A daemon's command line and environment. They may hold secrets, so they stay on the host."""

    program: str
    argv: List[str]
    environment: Dict[str, str]
    directory: str

    def is_of(self, name: str) -> bool:
        """Return whether the program is that binary. A script may need the host's services, and so fail."""
        with contextlib.suppress(OSError), open(self.program, "rb") as file:
            return os.path.basename(self.program) == name and file.read(2) != b"#!"
        return False

    def paths(self) -> List[str]:
        """Return the paths that the launch names, which the sandbox must show."""
        words = [word.rpartition("=")[2] for word in self.argv] + self.environment["PATH"].split(":")
        named = named_paths(" ".join(self.argv))
        return [self.program, self.directory, *filter(os.path.isabs, words), *named]

    def flags(self, names: List[str]) -> Dict[str, str]:
        return pick_flags(self.argv[1:], names)

    def without(self, flags: Iterable[str]) -> "Launch":
        """Return the launch without these flags and their values. Daemons take no other arguments."""
        names, kept, is_dropped = set(flags), self.argv[:1], False
        for word in self.argv[1:]:
            if word.startswith("-"):
                is_dropped = word.lstrip("-").partition("=")[0] in names
            if not is_dropped:
                kept.append(word)
        return self._replace(argv=kept)

    def spawn(self, words: List[str], output: Optional[int] = None) -> "subprocess.Popen[bytes]":
        variables = {key: value for key, value in self.environment.items() if not SERVICE_VARS.fullmatch(key)}
        with open(LOG, "wb") as log:
            return subprocess.Popen(
                self.argv + words,
                executable=self.program,
                env=variables,
                cwd=self.directory,
                stdout=output or log,
                stderr=log,
            )

    def until(self, words: List[str], ask: Callable[[], Optional[sandbox.Reply]]) -> sandbox.Reply:
        """Start the daemon, and return the first answer of `ask`, or why the daemon exited."""
        os.makedirs(DIRECTORY, exist_ok=True)
        daemon = self.spawn(words)
        while daemon.poll() is None:
            with contextlib.suppress(OSError):
                reply = ask()
                if reply:
                    return reply
            time.sleep(POLL_SECONDS)
        return exited(daemon.returncode)


def of_unit(tree: Tree, unit: str) -> Launch:
    """Return the command of the unit's next start."""
    state = units.state_of(unit)
    argv, environment = unit_drift.next_command(tree, unit, state)
    directory = state.get("WorkingDirectory", "").lstrip("-!") or "/"
    return Launch("".join(argv[:1]), argv, dict({"PATH": SYSTEM_PATH}, **environment), directory)


def named_paths(text: str) -> List[str]:
    """Return the absolute paths in a configuration or a command line, also within an address or a list."""
    return re.findall(r"""["'](/[^"'\n]*)""", text) + re.findall(r"(?:/[\w.@+-]+)+", text)


def failure(error: str) -> Dict[str, Any]:
    """Return the error as a masked `failure`. Raise `sandbox.Unavailable` if the sandbox may be to blame."""
    if SANDBOX_ERRORS.search(error):
        raise sandbox.Unavailable("the copy lacked something that the real one may have: " + scrub(error))
    return {"failure": scrub(error)}


def exited(status: int) -> sandbox.Reply:
    if status < 0:
        raise sandbox.Unavailable(f"the copy was killed by signal {-status}")
    with open(LOG, "rb") as log:
        lines = log_tail.key_lines(log.read().decode("utf-8", "replace"), 4)
    errors = [line for line in lines if not re.search(r"level\W+(info|debug|warn)", line)]
    text = "\n".join(line[: log_tail.LINE_CHARACTERS] for line in errors)
    return failure(text or f"it exited with status {status}")
