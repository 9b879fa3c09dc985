"""The check whether a `pyinfra` run uses gpunode, from the text of the run's deploys."""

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
    """Return whether the deploys use gpunode, also through files in their own or the working directory."""
    waiting = [name for given in operations for name in (given, _file_of(given.rpartition(".")[0]))]
    seen = set()
    while waiting:
        if (name := waiting.pop()).startswith(("gpunode.", "gpunode/")) and not os.path.isfile(name):
            return True
        if os.path.isfile(name) and (file := Path(name).resolve()) not in seen:
            seen.add(file)
            named = list(_files_named(file.read_text(errors="replace")))
            waiting += [*named, *(str(file.parent / relative) for relative in named)]
    return False


def _files_named(source: str) -> Iterator[str]:
    yield from _PYTHON_FILE.findall(source)
    for package, listed in _IMPORT.findall(source):
        for module in [package, *(f"{package}.{name}" for name in re.findall(r"[\w.]+", listed))]:
            yield from (_file_of(module), _file_of(f"{module}.__init__"))


def _file_of(module: str) -> str:
    return module.strip(".").replace(".", "/") + ".py"
