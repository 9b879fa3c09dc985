"""Collects what a command prints, and explains why it gave no answer."""

import re

from gpunode.onhost.redact.masking import scrub

STARTED = "gpunode-started"  # Printed once the login's shell, sudo and su have all let a command through.
# sudo prints %% as %, so a shell that only echoes our command is not taken for a sudo that asks.
SUDO_PROMPT, SUDO_ASKS = "gpunode%%password:", "gpunode%password:"
TAIL_BYTES = 1 << 16
NOT_STARTED = (
    "the login did not run gpunode's command. Check that its shell's start-up files, such as ~/.bashrc, "
    "neither exit nor exec another shell when they are not interactive"
)
_STARTED_LINE = re.compile(rf"{STARTED}\r*\n".encode())
# sudo-rs puts our prompt in brackets before PAM's own, and follows it with stars and a line break.
_WHOLE_PROMPT = re.compile(f"\\[sudo: {SUDO_ASKS}] (.*?(:|\uff1a))?[ *\b]*\r*\n?|{SUDO_ASKS}".encode())


class CommandCapture:
    """The output of one command. A subclass may pass it on as it comes, in place of keeping it."""

    def __init__(self, most_bytes: int | None = None) -> None:
        self.preamble = {"stdout": bytearray(), "stderr": bytearray()}  # What came before `STARTED`.
        self.streams = {"stdout": bytearray(), "stderr": bytearray()}
        self.has_started = False
        self.secrets: list[str] = []
        self.status = 0
        self._most_bytes = most_bytes

    @property
    def is_too_large(self) -> bool:
        held = (*self.preamble.values(), *self.streams.values())
        return self._most_bytes is not None and any(len(stream) > self._most_bytes for stream in held)

    def feed(self, stream: str, chunk: bytes) -> None:
        """Take the next bytes of "stdout" or "stderr"."""
        if self.has_started:
            self.add(stream, chunk)
            return
        preamble = self.preamble[stream]
        unsearched = max(0, len(preamble) - 2 * len(STARTED))
        preamble += chunk
        if stream == "stdout" and (mark := _STARTED_LINE.search(preamble, unsearched)):
            self.has_started = True
            # The streams are read apart, so the command's first errors may have overtaken the mark.
            self.add("stderr", self._without_secrets(self.preamble["stderr"]))
            self.add("stdout", bytes(preamble[mark.end() :]))

    def add(self, stream: str, chunk: bytes) -> None:
        """Keep bytes that the command itself printed."""
        self.streams[stream] += chunk

    def preamble_text(self) -> str:
        """Return what the login and sudo said on both streams, which a start-up file may have joined."""
        said = (self._without_secrets(stream[:TAIL_BYTES]) for stream in self.preamble.values())
        return b"\n".join(said).decode(errors="replace")

    @property
    def sudo_prompts(self) -> int:
        return sum(stream.count(SUDO_ASKS.encode()) for stream in self.preamble.values())

    @property
    def su_asks(self) -> bool:
        """Whether an unfinished line waits for an answer. su's prompt is translated, and cannot be set."""
        ends = (self._without_secrets(stream[-TAIL_BYTES:]) for stream in self.preamble.values())
        return any(re.search(r"[:\uff1a] ?\Z", end.decode(errors="replace")) for end in ends)

    def stderr_tail(self) -> str:
        """Return the last lines of stderr, masked."""
        stderr = (self.streams if self.has_started else self.preamble)["stderr"]
        text = self._without_secrets(stderr)[-TAIL_BYTES:].decode(errors="replace")
        return "\n".join(line[:500] for line in scrub("\n".join(text.strip().splitlines())).split("\n")[-8:])

    def failure(self) -> str:
        """Return the reason why there is no answer."""
        tail = self.stderr_tail()
        # A shell that ran our input in place of our command quotes it, which helps nobody.
        # The quote is looked for before masking, which cuts it up.
        quotes_input = re.search(rb"[\w+/]{200}", self.preamble["stderr"][-TAIL_BYTES:])
        if not self.has_started and (not tail or quotes_input):
            return NOT_STARTED
        return tail or "the host gave no answer"

    def silence(self, seconds: int) -> str:
        """Return where the host fell silent."""
        if self.streams["stdout"].strip():
            return (
                f"the host stopped in the middle of its answer, and gpunode gave up after {seconds} seconds"
            )
        if self.has_started:
            return f"the host gave no answer in {seconds} seconds"
        return f"no command started in {seconds} seconds: the login shell or sudo hangs, or the host is down"

    def _without_secrets(self, said: bytearray) -> bytes:
        text = _WHOLE_PROMPT.sub(b"", said)
        for secret in self.secrets:
            text = text.replace(secret.encode(), b"***")
        return text
