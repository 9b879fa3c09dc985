"""Answers what ssh asks during a login. Secrets pass through a socket, so no process list shows them."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from gevent import socket
from gevent.server import StreamServer

from gpunode.formats.terminal import printable
from gpunode.transport.prompt import ask_secret
from gpunode.transport.ssh import workspace

# Takes the pid of the ssh that asks, and its question. None ends the login.
Answerer = Callable[[int, str], str | None]

PASSPHRASE = "Enter passphrase"  # ssh puts the host's name before a question that comes from a server.

_answerers: dict[str, Answerer] = {}
_passphrases: dict[str, str] = {}


@contextlib.contextmanager
def answered_by(answerer: Answerer) -> Iterator[dict[str, str]]:
    """Yield the environment in which an ssh brings its questions to `answerer`."""
    login = os.urandom(8).hex()
    _answerers[login] = answerer
    try:
        yield {
            "SSH_ASKPASS": str(Path(__file__).with_name("askpass")),
            "SSH_ASKPASS_REQUIRE": "force",
            "DISPLAY": os.environ.get("DISPLAY") or "none",  # Before 8.4, ssh has no other way to ask.
            "GPUNODE_PYTHON": sys.executable,
            "GPUNODE_PROMPTS": _listen(),
            "GPUNODE_LOGIN": login,
        }
    finally:
        del _answerers[login]


def ask_user(name: str, question: str) -> str | None:
    """Return the user's answer to ssh's question, or None if there is no terminal.

    A passphrase is asked once for all hosts. A PIN is not kept, since a wrong one would lock the key.
    """
    if question.startswith(PASSPHRASE) and question in _passphrases:
        return _passphrases[question]
    try:
        os.close(os.open("/dev/tty", os.O_RDWR))  # Without one, `getpass` would read the run's own input.
        answer = ask_secret(printable(f"[{name}] {question}"))
    except (OSError, EOFError):
        return None
    if question.startswith(PASSPHRASE):
        _passphrases[question] = answer
    return answer


@cache
def _listen() -> str:
    path, listener = str(workspace.new_path(".prompts")), socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(socket.SOMAXCONN)
    StreamServer(listener, _serve).start()
    return path


def _serve(connection: Any, address: object) -> None:
    with contextlib.suppress(OSError, ValueError), connection.makefile("rb") as asked:  # Its ssh has ended.
        login, pid, kind, question = json.loads(asked.readline())
        if kind == "none":  # Not a question, but a notice such as "Confirm user presence for key".
            print(printable(question), file=sys.stderr)
        elif kind == "confirm" or "(yes/no" in question:  # Logins run side by side, so nobody is asked.
            connection.sendall(b"no\n")
        elif login in _answerers and (answer := _answerers[login](pid, question)) is not None:
            connection.sendall(os.fsencode(f"{answer}\n"))
