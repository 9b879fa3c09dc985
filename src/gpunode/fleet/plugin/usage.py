"""Tells from the text of a `pyinfra` run's deploys whether they use gpunode."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

_IMPORT = re.compile(r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|.+)")
_PYTHON_FILE = re.compile(r"""["']([^"'\n]+\.py)["']""")


def run_uses_gpunode() -> bool:
    context = click.get_current_context(silent=True)
    return uses_gpunode(context.params.get("operations", ()) if context else ())


def uses_gpunode(operations: Iterable[str]) -> bool:
    """Follows what the deploys include or import from their own directory and from the working directory."""
    waiting = [name for one in operations for name in (one, _file_of(one.rpartition(".")[0]))]
    seen = set()
    while waiting:
        if (name := waiting.pop()).startswith(("gpunode.", "gpunode/")) and not os.path.isfile(name):
            return True
        if os.path.isfile(name) and (file := Path(name).resolve()) not in seen:
            seen.add(file)
            named = list(_files_named(file.read_text(errors="replace")))
            waiting += [*named, *(str(file.parent / one) for one in named)]
    return False


def _files_named(source: str) -> Iterator[str]:
    yield from _PYTHON_FILE.findall(source)
    for package, listed in _IMPORT.findall(source):
        for module in [package, *(f"{package}.{one}" for one in re.findall(r"[\w.]+", listed))]:
            yield from (_file_of(module), _file_of(f"{module}.__init__"))


def _file_of(module: str) -> str:
    return module.strip(".").replace(".", "/") + ".py"
