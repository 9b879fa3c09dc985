"""The progress display on stderr: a live line on a terminal, and a few plain lines elsewhere."""

import contextlib
import os
import sys
import time
from collections.abc import Callable

from gpunode.formats.terminal import ERASE_LINE
from gpunode.report import progress
from gpunode.report.progress import ProgressCounter

LIVE_AFTER_SECONDS, LIVE_EVERY_SECONDS = 2.0, 0.25

_is_drawn = False


def erase() -> None:
    """Erase the live line, before anything else is written. The next tick draws it again."""
    global _is_drawn
    if _is_drawn:
        _is_drawn = False
        _write(ERASE_LINE)


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # A run does not end because nobody watches.
        sys.stderr.write(text)
        sys.stderr.flush()


class Meter:
    def __init__(self, counter: ProgressCounter, say: Callable[[str], None] | None = None) -> None:
        """Show `counter` on stderr, or only as plain lines through `say` if that is given."""
        self._counter, self._say = counter, say or (lambda line: _write(f"{line}\n"))
        self._is_live = not say and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._due = time.monotonic() + (LIVE_AFTER_SECONDS if self._is_live else progress.FIRST_SECONDS)

    def tick(self) -> None:
        global _is_drawn
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + (LIVE_EVERY_SECONDS if self._is_live else progress.EVERY_SECONDS)
        if self._is_live:
            # A line that wraps could not be erased.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            _is_drawn = True
            _write(ERASE_LINE + self._counter.line()[: width - 1])
        else:
            self._say(self._counter.line())
