"""The targets, and whether the results hold them. A row that was not measured never holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from benchmarks.meter import OPEN_FILES
from benchmarks.results import Key, Results, Sample

_FLEET, _MANY_HOSTS, _MANY_CONTAINERS = 20, 1000, 500
_LINEAR_ENOUGH = 1.25


@dataclass(frozen=True)
class Target:
    measure: str
    bound: Literal["at least", "at most", "under"]
    limit: float
    measured: float | None

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "not measured"
        holds = {
            "at least": self.measured >= self.limit,
            "at most": self.measured <= self.limit,
            "under": self.measured < self.limit,
        }
        return "held" if holds[self.bound] else "missed"


def judge(results: Results) -> list[Target]:
    def speed_up(peer: str) -> float | None:
        return ratio(results, Key("converged", peer, _FLEET), Key("converged", "gpunode", _FLEET))

    overhead = ratio(results, Key("converged", "gpunode", 1), Key("converged", "pyinfra-exec", 1))
    aliases, containers = results.by_size("aliases"), results.by_size("containers")
    return [
        Target("20 nodes: times faster than Ansible", "at least", 15, speed_up("ansible")),
        Target("20 nodes: times faster than Ansible with Mitogen", "at least", 5, speed_up("mitogen")),
        Target("20 nodes: times faster than stock pyinfra operations", "at least", 2, speed_up("pyinfra")),
        Target("1 node: times as long as `pyinfra … exec -- true`", "at most", 1.6, overhead),
        Target("Remote commands per host, converged", "at most", 1, _commands(results, "converged")),
        Target("Remote commands per host, repair", "at most", 4, _commands(results, "repair")),
        Target(
            "1,000 hosts: time over a straight line's", "at most", _LINEAR_ENOUGH, _bend(aliases, _MANY_HOSTS)
        ),
        Target(
            f"1,000 hosts, all checked under `ulimit -n {OPEN_FILES}`: controller's MB",
            "under",
            500,
            aliases[_MANY_HOSTS].peak_megabytes if _MANY_HOSTS in aliases else None,
        ),
        Target(
            "8 GPUs and 500 containers: time over a straight line's",
            "at most",
            _LINEAR_ENOUGH,
            _bend(containers, _MANY_CONTAINERS),
        ),
    ]


def ratio(results: Results, above: Key, below: Key) -> float | None:
    one, other = results.get(above), results.get(below)
    return one.seconds / other.seconds if one and other else None


def _commands(results: Results, case: str) -> float | None:
    counts = [
        sample.commands_per_host
        for key, samples in results.rows.items()
        if (key.case, key.contender) == (case, "gpunode")
        for sample in samples
    ]
    return max(counts, default=None)


def _bend(series: Mapping[int, Sample], size: int) -> float | None:
    """The time at `size`, over what the line through the smallest and the next smaller size predicts."""
    smaller = sorted(one for one in series if one < size)
    if size not in series or len(smaller) < 2:
        return None
    first, last = smaller[0], smaller[-1]
    slope = max(0, series[last].seconds - series[first].seconds) / (last - first)
    return series[size].seconds / (series[last].seconds + slope * (size - last))
