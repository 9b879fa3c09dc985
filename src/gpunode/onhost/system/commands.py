"""Child processes that cannot hold us past a deadline."""

import contextlib
import os
import signal
import subprocess
from typing import Dict, List, NamedTuple, Optional

from ..encoding import lossy_text
from ..redact.masking import scrub

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Outcome(NamedTuple):
    status: Optional[int]  # None when the deadline passed
    output: str
    errors: str

    def stderr_tail(self) -> str:
        """Return the scrubbed tail of stderr or stdout, or else how the command ended."""
        if self.status is None:
            return "no answer in time"
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        return scrub("\n".join(lines[-5:])) or f"exit status {self.status}"


def run(
    argv: List[str],
    seconds: float = 20,
    stdin: str = "",
    environment: Optional[Dict[str, str]] = None,
    log: Optional[str] = None,
) -> Outcome:
    """Run a command. `log` takes its output if its children outlive it and would hold a pipe open."""
    with contextlib.ExitStack() as stack:
        sink = stack.enter_context(open(log, "ab")).fileno() if log else subprocess.PIPE
        try:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=sink,
                stderr=sink,
                env=dict({"PATH": SYSTEM_PATH, "LC_ALL": "C"}, **(environment or {})),
                start_new_session=True,
            )
        except OSError as error:
            return Outcome(127, "", f"{argv[0]}: {error.strerror}")
        try:
            output, errors = child.communicate(stdin.encode(), timeout=seconds)
        except subprocess.TimeoutExpired:
            # No wait: a process stuck in a failed driver does not die even of SIGKILL.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            return Outcome(None, "", "")
    return Outcome(child.returncode, lossy_text(output or b""), lossy_text(errors or b""))
