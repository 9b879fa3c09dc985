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
OF_THE_SERVICE = re.compile(r"NOTIFY_SOCKET|LISTEN_\w+|WATCHDOG_\w+|INVOCATION_ID|JOURNAL_STREAM")
# What the sandbox withholds, and a restart would have: the old daemon gives its inotify instances back.
OF_THE_SANDBOX = re.compile(
    r"/(?:sys|proc)/\S*: read-only file system|too many open files|no space left on device"
    r"|error while loading shared libraries|operation not permitted|permission denied|connection refused"
    r"|lookup \S+ on \S+|no such host|network is unreachable|failure in name resolution"
)


class Launch(NamedTuple):
    """It may hold secrets, so it stays on the host."""

    program: str
    argv: List[str]
    environment: Dict[str, str]
    directory: str

    def is_of(self, name: str) -> bool:
        """A script of that name may do anything first, and could fail for want of the host's services."""
        with contextlib.suppress(OSError), open(self.program, "rb") as file:
            return os.path.basename(self.program) == name and file.read(2) != b"#!"
        return False

    def paths(self) -> List[str]:
        """Those that it names, which the sandbox must show."""
        words = [word.rpartition("=")[2] for word in self.argv] + self.environment["PATH"].split(":")
        return [
            self.program,
            self.directory,
            *filter(os.path.isabs, words),
            *named_paths(" ".join(self.argv)),
        ]

    def flags(self, names: List[str]) -> Dict[str, str]:
        return pick_flags(self.argv[1:], names)

    def without(self, flags: Iterable[str]) -> "Launch":
        """Without these flags and their values. The daemons take no word that is not a flag or a value."""
        names, kept, is_dropped = set(flags), self.argv[:1], False
        for word in self.argv[1:]:
            if word.startswith("-"):
                is_dropped = word.lstrip("-").partition("=")[0] in names
            kept += [] if is_dropped else [word]
        return self._replace(argv=kept)

    def spawn(self, words: List[str], output: Optional[int] = None) -> "subprocess.Popen[bytes]":
        environment = {key: one for key, one in self.environment.items() if not OF_THE_SERVICE.fullmatch(key)}
        with open(LOG, "wb") as log:
            return subprocess.Popen(
                self.argv + words,
                executable=self.program,
                env=environment,
                cwd=self.directory,
                stdout=output or log,
                stderr=log,
            )

    def until(self, words: List[str], ask: Callable[[], Optional[sandbox.Reply]]) -> sandbox.Reply:
        """Starts the daemon, and returns the first answer of `ask`, or why the daemon exited."""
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
    """The command of the unit's next start."""
    state = units.show([unit]).get(unit, {})
    argv, environment = unit_drift.next_command(tree, unit, state)
    directory = state.get("WorkingDirectory", "").lstrip("-!") or "/"
    return Launch("".join(argv[:1]), argv, dict({"PATH": SYSTEM_PATH}, **environment), directory)


def named_paths(text: str) -> List[str]:
    """The absolute paths in a configuration file or a command line, also in an address or a list."""
    return re.findall(r"""["'](/[^"'\n]*)""", text) + re.findall(r"(?:/[\w.@+-]+)+", text)


def failure(words: str) -> Dict[str, Any]:
    """Raises `sandbox.Unavailable` if the sandbox may be to blame."""
    if OF_THE_SANDBOX.search(words):
        raise sandbox.Unavailable("the copy lacked something that the real one may have: " + scrub(words))
    return {"failure": scrub(words)}


def exited(status: int) -> sandbox.Reply:
    if status < 0:
        raise sandbox.Unavailable("the copy was killed by signal {}".format(-status))
    with open(LOG, "rb") as log:
        lines = log_tail.telling(log.read().decode("utf-8", "replace"), 4)
    words = [
        line[: log_tail.LINE_CHARACTERS]
        for line in lines
        if not re.search(r"level\W+(info|debug|warn)", line)
    ]
    return failure("\n".join(words) or "it exited with status {}".format(status))
