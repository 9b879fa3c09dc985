"""Prometheus's own checker of rules and metrics."""

from pathlib import Path

from lab.cache.debian import NODE_SUITE, unpack
from lab.cache.store import cached


def promtool_binary() -> Path:
    folder = cached("prometheus", [NODE_SUITE], lambda out: unpack(NODE_SUITE, ["prometheus"], out))
    return folder / "usr/bin/promtool"
