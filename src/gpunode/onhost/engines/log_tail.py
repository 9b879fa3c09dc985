"""What a service logged before it failed, cut down to the lines that name the cause."""

import os
import re
from typing import List

from ..redact.masking import scrub
from ..system.commands import run

LINE_CHARACTERS = 600
# systemd says these of every container that outlives a restart.
ABOUT_SHIMS = "remains running after unit stopped|left-over process|indicates unclean termination"
# A Go program that panics ends with hundreds of these. journald strips their indentation.
STACK_FRAME = re.compile(
    r"\s*$|goroutine \d+ .*:$|created by \S+|[\w./%-]+(\.\(\*?[\w.\[\]]+\))?[\w.\[\]]*\(.*\)$"
    r"|\s*\S+\.(go|s):\d+( |$)"
)
FATAL = re.compile(r"^(panic|fatal error):|level=(fatal|panic)|failed to load plugin")


def key_lines(log: str, count: int) -> List[str]:
    """Return the last `count` lines, preceded by up to two earlier fatal ones. Stack frames are dropped."""
    lines = [line for line in log.splitlines() if not STACK_FRAME.match(line[:LINE_CHARACTERS])]
    fatal = [line for line in lines[:-count] if FATAL.search(line) and line not in lines[-count:]]
    return fatal[-2:] + lines[-count:]


def of_service(unit: str, log_file: str, since: float) -> List[str]:
    """Return the key lines that the unit logged since then, with secrets masked."""
    run(["journalctl", "--sync"], seconds=5)
    # No -n: with --since, it may give the first lines.
    journal = ["journalctl", f"--since=@{since:.6f}", "-o", "cat", "-q"]
    # Read the two separately, or systemd's own lines about a crash loop would hide the daemon's.
    lines = key_lines(run([*journal, "_SYSTEMD_UNIT=" + unit]).output, 6)
    if os.path.isfile(log_file) and os.path.getmtime(log_file) > since:
        lines += key_lines(run(["tail", "-n", "200", "--", log_file]).output, 4)
    of_systemd = run([*journal, "_PID=1", "UNIT=" + unit]).output.splitlines()
    lines += [line for line in of_systemd if not re.search(ABOUT_SHIMS, line)][-3:]
    return [line[:LINE_CHARACTERS] for line in scrub("\n".join(lines)).splitlines()]
