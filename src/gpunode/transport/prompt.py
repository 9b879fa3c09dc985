"""Asks the user for a secret on the terminal."""

import sys
from getpass import getpass

from gpunode.formats.terminal import ERASE_LINE


def ask_secret(question: str) -> str:
    """Return the answer, or raise `EOFError` if nobody can be asked. No other greenlet runs meanwhile."""
    return getpass(f"{ERASE_LINE}{question}" if sys.stderr.isatty() else question)
