"""Importing this patches gevent in and loads pyinfra, without the parts of its start that serve nothing."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from typing import Any


@contextlib.contextmanager
def _one_scan_of_entry_points() -> Iterator[None]:
    """gevent scans every installed package twice for each module that it patches, and pyinfra for each
    host with a connector's name. pyinfra keeps the function that it finds here."""
    usual = metadata.entry_points
    scan = cache(usual)

    def from_the_scan(**wanted: str) -> Any:
        return scan().select(**wanted) if wanted else scan()

    metadata.entry_points = from_the_scan  # type: ignore[assignment]
    try:
        yield
    finally:
        metadata.entry_points = usual


@contextlib.contextmanager
def _without_invoke() -> Iterator[None]:
    """paramiko does without it, and pyinfra replaces it there anyway."""
    is_hidden = sys.modules.setdefault("invoke", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules["invoke"]


with _one_scan_of_entry_points(), _without_invoke():
    importlib.import_module("pyinfra_cli")
    importlib.import_module("pyinfra")
