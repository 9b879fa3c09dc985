"""A long run's progress, in one line."""

import contextlib
import time
from collections.abc import Iterator

from gpunode.formats.terminal import printable
from gpunode.report.wording import counted, some_of

MAX_HOSTS = 4
# When plain lines are printed, as for a log.
FIRST_SECONDS, EVERY_SECONDS = 10.0, 30.0


class ProgressCounter:
    def __init__(self, stage: str, total: int) -> None:
        self.stage = stage
        self._in_flight: dict[str, float] = {}
        self.restart(total)

    def restart(self, total: int) -> None:
        self.total, self.done, self._start = total, 0, time.monotonic()

    @contextlib.contextmanager
    def in_flight(self, name: str) -> Iterator[None]:
        self._in_flight[name] = time.monotonic()
        try:
            yield
        finally:
            del self._in_flight[name]

    def line(self) -> str:
        """Return the progress line. The host that has taken longest is named first."""
        now = time.monotonic()
        line = f"[{_clock(now - self._start)}] {self.stage}, "
        line += f"{self.done} of {counted(self.total, 'host')} done"
        if names := list(self._in_flight):
            names[0] += f" ({_clock(now - self._in_flight[names[0]])})"
            line += f"; {len(names)} in flight: {some_of(names, MAX_HOSTS)}"
        return " ".join(printable(line).split())


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(int(seconds), 60))
