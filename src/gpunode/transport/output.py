"""Keeps what our commands print out of pyinfra's reader and log."""

import re
from typing import Any

from gevent.event import Event
from pyinfra.connectors import util

from gpunode.errors import HostError
from gpunode.onhost.main import REPLY_MARK
from gpunode.onhost.redact.masking import scrub
from gpunode.transport import offline

STARTED = "gpunode-started"
# sudo prints %% as %, so a shell that only echoes our command is not taken for a sudo that asks.
SUDO_PROMPT, SUDO_ASKS = "gpunode%%password:", "gpunode%password:"
MOST_WORDS = 1 << 16
NOT_STARTED = (
    "the login did not run gpunode's command. Check that its shell's start-up files, such as ~/.bashrc, "
    "neither exit nor exec another shell when they are not interactive"
)


class Output:
    """What a command printed, as bytes and within the limit."""

    def __init__(self, password: str = "") -> None:
        self._password = password
        self.has_grown = Event()
        self.streams = {"stdout": bytearray(), "stderr": bytearray()}

    def __bool__(self) -> bool:
        return False  # It travels as pyinfra's `print_output`, and a reply is never printed.

    def read(self, name: str, stream: Any) -> None:
        # `read` would wait for a full chunk, and hide how far a silent host had got.
        some = getattr(stream, "read1", None) or getattr(stream, "_read", stream.read)
        while chunk := some(1 << 16):
            self.streams[name] += chunk
            self.has_grown.set()
            if len(self.streams[name]) > offline.MAX_DOCUMENT_BYTES:
                getattr(stream, "channel", stream).close()
                return

    @property
    def has_started(self) -> bool:
        return STARTED.encode() in self.streams["stdout"]

    @property
    def times_asked(self) -> int:
        """For a password, by sudo."""
        return sum(stream.count(SUDO_ASKS.encode()) for stream in self.streams.values())

    def beginning(self) -> str:
        """Of both streams, since a start-up file may have joined them."""
        return "\n".join(stream[:MOST_WORDS].decode("utf-8", "replace") for stream in self.streams.values())

    def failure(self) -> str:
        """Why there is no answer."""
        words = self.last_words()
        # A shell that ran our input in place of our command quotes it, which helps nobody.
        # It is looked for before masking, which cuts the quote up.
        quotes_input = re.search(rb"[\w+/]{200}", self.streams["stderr"][-MOST_WORDS:])
        if not self.has_started and (not words or quotes_input):
            return NOT_STARTED
        return words or "the host gave no answer"

    def silence(self, seconds: int) -> str:
        if REPLY_MARK.encode() in self.streams["stdout"]:
            return f"the host fell silent in the middle of its answer; gave up after {seconds} seconds"
        if self.has_started:
            return f"the host gave no answer in {seconds} seconds"
        return (
            f"no command started in {seconds} seconds: the login's shell or sudo hangs, or the host is gone"
        )

    def last_words(self) -> str:
        said = self.streams["stderr"]
        if self._password:
            said = said.replace(SUDO_ASKS.encode(), b"").replace(self._password.encode(), b"***")
        lines = said[-MOST_WORDS:].decode("utf-8", "replace").strip().splitlines()
        return "\n".join(line[:500] for line in scrub("\n".join(lines)).split("\n")[-8:])

    def reply(self) -> dict[str, Any] | None:
        if any(len(stream) > offline.MAX_DOCUMENT_BYTES for stream in self.streams.values()):
            raise HostError(f"the host's answer is {offline.TOO_LARGE}")
        _, mark, rest = (b"\n" + self.streams["stdout"]).rpartition(f"\n{REPLY_MARK}".encode())
        try:
            return offline.decode(rest.partition(b"\n")[0]) if mark else None
        except ValueError as error:
            raise HostError(f"the host's answer was cut short or cannot be used: {error}") from None


def _take_over_our_output() -> None:
    """pyinfra's reader has no limit and dies of a byte that is not UTF-8. Worse, pyinfra runs a command
    again if its output seems to ask for a password. So it sees none of ours; other commands are as before."""
    pyinfras = util.read_buffer

    def read_buffer(name: str, stream: Any, *arguments: Any, **options: Any) -> None:
        if isinstance(output := options.get("print_output"), Output):
            output.read(name, stream)
        else:
            pyinfras(name, stream, *arguments, **options)

    util.read_buffer = read_buffer  # type: ignore[assignment]


_take_over_our_output()
