"""When a request is sent again, by client-go's rules and within the caller's deadline."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpunode.kube.errors import TOO_MANY_REQUESTS

MOST_RETRIES = 10
# For a caller with no deadline. An overloaded API server asks for up to 32 s at a time.
PATIENCE_SECONDS = 120.0
CUT_OFF_SECONDS = 1.0

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Keep this thread's or greenlet's requests from waiting for a retry past a `time.monotonic()`."""
    token = _deadline.set(min(deadline, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


class Retries:
    """The retries that one request has left."""

    def __init__(self, seconds: float | None) -> None:
        self._deadline = min(_deadline.get(), time.monotonic() + (seconds or PATIENCE_SECONDS))
        self._count = 0

    def wait_after_cut_off(self) -> bool:
        """Wait, and return whether to try again."""
        # The first retry is at once, since a kept connection may just have been stale.
        return self._wait(CUT_OFF_SECONDS if self._count else 0)

    def wait_as_asked(self, code: int, retry_after: str) -> bool:
        """Wait if the answer asks for that, and return whether to try again."""
        is_asked = (code == TOO_MANY_REQUESTS or code >= 500) and retry_after.strip().isdecimal()
        return is_asked and self._wait(float(retry_after))

    def _wait(self, seconds: float) -> bool:
        self._count += 1
        if self._count > MOST_RETRIES or (seconds and time.monotonic() + seconds > self._deadline):
            return False
        time.sleep(seconds)
        return True
