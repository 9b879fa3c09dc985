"""Starts the ssh process that logs in to a host and keeps the connection, and answers its questions."""

import contextlib
import logging
import shlex
from dataclasses import dataclass

from gpunode.errors import HostError
from gpunode.onhost.redact.masking import scrub
from gpunode.transport.deadline import deadline
from gpunode.transport.process import Process
from gpunode.transport.ssh import prompts, workspace
from gpunode.transport.ssh.destination import Destination

log = logging.getLogger(__name__)

WRONG_PASSWORD = "Permission denied, with the ssh_password given."
READY = "gpunode-logged-in"


@dataclass
class MasterStart:
    """One attempt to log in. It sends the password at most once, since more failures may lock the account."""

    destination: Destination
    is_jump_host: bool
    _has_sent_password = False
    _unanswered = ""

    def run(self, flags: list[str], seconds: int) -> Process:
        """Return an ssh that runs no command, once it has logged in. Raise `HostError` with ssh's reason."""
        destination, errors, printed = self.destination, workspace.new_path(".log"), b""
        own = ["-oPermitLocalCommand=yes", f"-oLocalCommand=echo {READY}", "-oNumberOfPasswordPrompts=1"]
        if destination.password or destination.passphrase:
            own.append("-oBatchMode=no")
        if not (destination.password or self.is_jump_host):
            own.append("-oPasswordAuthentication=no")
        command = ["ssh", "-N", *flags, *own, "--", destination.name]
        log.debug("%s", shlex.join(command))
        too_slow = f"the login did not end in {seconds} seconds"
        with prompts.answered_by(self._answer) as environment, contextlib.ExitStack() as on_failure:
            try:
                # Before 8.4, an ssh that has a terminal asks there, and not through `prompts`.
                self._process = Process(command, environment, stderr=str(errors), terminal="none")
                on_failure.callback(self._process.close)
                with deadline(lambda waited: too_slow if waited == seconds else None):
                    while READY.encode() not in printed and (chunk := self._process.read("stdout")):
                        printed += chunk
            except OSError as error:
                raise HostError(str(error)) from None
            if READY.encode() not in printed:
                raise HostError(self._failure(errors.read_text(errors="replace")))
            on_failure.pop_all()
        self._process.close_pipes()
        errors.unlink()
        return self._process

    def _answer(self, pid: int, question: str) -> str | None:
        name, password = self.destination.name, self.destination.password
        if question.startswith(prompts.PASSPHRASE):  # With no answer, ssh goes on to the next key.
            return self.destination.passphrase or password or prompts.ask_user(name, question)
        # A ProxyCommand's ssh must not get this host's password.
        if pid != self._process.pid or self.is_jump_host or "password" not in question.lower():
            if (reply := prompts.ask_user(name, question)) is not None:
                return reply
            self._unanswered = f"ssh asked {scrub(question.strip())!r}, and there is no terminal to answer on"
        elif password and not self._has_sent_password:
            self._has_sent_password = True
            return password
        else:
            no_password = "Permission denied: no key was accepted, and ssh_password is not set."
            self._unanswered = WRONG_PASSWORD if password else no_password
        self._process.interrupt()  # Or ssh would try an empty password.
        return None

    def _failure(self, said: str) -> str:
        if self._has_sent_password and "Permission denied" in said:
            return WRONG_PASSWORD
        lines = [line.strip()[:300] for line in scrub(said).splitlines() if line.strip("@ ")]
        return self._unanswered or " ".join(lines[-5:]) or "ssh ended and gave no reason"
