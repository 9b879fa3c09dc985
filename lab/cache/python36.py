"""A real Python 3.6, the oldest that hosts have."""

from pathlib import Path

from lab.cache import conda


def python36() -> Path:
    return conda.python("3.6")
