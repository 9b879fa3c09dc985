"""Tells which of a host's engines a finding is about, by running its rule on each engine alone."""

import copy
from collections.abc import Callable
from functools import cached_property

from gpunode.model.engine import Engine
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Finding


class Owners:
    """The engines behind each finding. `run` runs a rule by id, and is never called with one engine."""

    def __init__(self, host: HostState, run: Callable[[HostState, str], list[Finding]]) -> None:
        self._host, self._run = host, run
        self._evidence: dict[tuple[Engine, str], set[str]] = {}

    @cached_property
    def _alone(self) -> dict[Engine, HostState]:
        return {engine: _with_only(self._host, engine) for engine in self._host.installed}

    def of(self, finding: Finding) -> set[Engine]:
        """Return the engines that a finding is about: all of them, if it is about the whole host."""
        engines = set(self._host.installed)
        if len(engines) < 2:
            return engines
        for engine, alone in self._alone.items():
            if (engine, finding.rule) not in self._evidence:
                found = self._run(alone, finding.rule)
                self._evidence[engine, finding.rule] = {each.evidence for each in found}
        owners = {engine for engine in engines if finding.evidence in self._evidence[engine, finding.rule]}
        return owners or engines

    def share_an_engine(self, first: Finding, second: Finding) -> bool:
        return len(self._host.installed) < 2 or not self.of(first).isdisjoint(self.of(second))


def _with_only(host: HostState, engine: Engine) -> HostState:
    alone = copy.copy(host)
    for name in ("toolkits", "devices"):
        vars(alone).pop(name, None)
    alone.installed, alone.file_problems = [engine], []
    alone.engines = [kept for kept in host.engines if kept is engine]
    alone.engines_without_pods = [kept for kept in host.engines_without_pods if kept is engine]
    checks = [check for check in host.snapshot.containers if check.unit == (engine.unit_name or engine.name)]
    alone.snapshot = host.snapshot.model_copy(update={"containers": checks})
    return alone
