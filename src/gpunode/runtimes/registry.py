"""Every engine that gpunode can configure."""

import importlib
import importlib.util
from typing import get_args

from gpunode.runtimes.engine import Engine
from gpunode.settings import Runtime

ENGINES: tuple[type[Engine], ...] = tuple(
    kind
    for name in get_args(Runtime)
    if name != "kind" and importlib.util.find_spec(f"gpunode.runtimes.{name}")
    for kind in vars(importlib.import_module(f"gpunode.runtimes.{name}")).values()
    if isinstance(kind, type) and issubclass(kind, Engine) and getattr(kind, "name", None) == name
)
