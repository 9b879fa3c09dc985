"""Tells which of a host's engines a finding is about, by running its rule on each engine alone."""

import copy
from collections.abc import Callable
from functools import cached_property

from gpunode.model.engine import Engine
from gpunode.model.node import HostState
from gpunode.rules.rule import Finding


class Owners:
    """`run` gives the findings of the rule with that id. With one engine, it is never called."""

    def __init__(self, host: HostState, run: Callable[[HostState, str], list[Finding]]) -> None:
        self._host, self._run = host, run
        self._evidence: dict[tuple[Engine, str], set[str]] = {}

    @cached_property
    def _alone(self) -> dict[Engine, HostState]:
        return {engine: _with_only(self._host, engine) for engine in self._host.installed}

    def of(self, finding: Finding) -> set[Engine]:
        """All the engines for a finding about the host as a whole."""
        everyone = set(self._host.installed)
        if len(everyone) < 2:
            return everyone
        for engine, node in self._alone.items():
            if (engine, finding.rule) not in self._evidence:
                self._evidence[engine, finding.rule] = {one.evidence for one in self._run(node, finding.rule)}
        return {one for one in everyone if finding.evidence in self._evidence[one, finding.rule]} or everyone

    def share_an_engine(self, one: Finding, other: Finding) -> bool:
        return len(self._host.installed) < 2 or not self.of(one).isdisjoint(self.of(other))


def _with_only(host: HostState, engine: Engine) -> HostState:
    alone = copy.copy(host)
    for name in ("toolkits", "devices"):
        vars(alone).pop(name, None)
    alone.installed, alone.file_problems = [engine], []
    alone.engines = [one for one in host.engines if one is engine]
    alone.engines_without_pods = [one for one in host.engines_without_pods if one is engine]
    checks = [one for one in host.snapshot.containers if one.unit == (engine.unit_name or engine.name)]
    alone.snapshot = host.snapshot.model_copy(update={"containers": checks})
    return alone
