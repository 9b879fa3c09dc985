"""Which trials make up a benchmark, in what order, and how often."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from benchmarks import nodes, trials
from benchmarks.contenders import CONTENDERS, START_UPS
from benchmarks.errors import BenchmarkError
from benchmarks.inventories import reach
from benchmarks.results import Key, Sample
from lab import Node

CASES = ("converged", "repair", "broken-nvml", "aliases", "containers", "start-up")

Rows = Iterator[tuple[Key, list[Sample]]]

_MANY_GPUS = 8
_CONTAINERS_PER_POD = 50


@dataclass(frozen=True)
class Choice:
    cases: Sequence[str] = CASES
    contenders: Sequence[str] = tuple(CONTENDERS)
    nodes: Sequence[int] = (1, 20)
    latencies: Sequence[int] = (0, 50)
    aliases: Sequence[int] = (100, 300, 1000)
    containers: Sequence[int] = (0, 50, 250, 500)
    repeats: int | None = None

    def row(self, key: Key, trial: Callable[[], Sample]) -> tuple[Key, list[Sample]]:
        return key, [trial() for _ in range(self.repeats or _usual_repeats(key))]


def _usual_repeats(key: Key) -> int:
    """Most for the rows that a target rests on, and few enough for some twenty minutes on two cores."""
    if key.case == "start-up":
        return 9
    if key.case == "containers":
        return 3
    if key.case == "converged" and not key.latency_ms:
        return 3 if key.size > 1 or key.contender in ("ansible", "mitogen") else 7
    return 1


def run(choice: Choice) -> Rows:
    has_gpunode = "gpunode" in choice.contenders
    if has_gpunode and "start-up" in choice.cases:
        yield from _start_up(choice)
    is_compared = bool({"converged", "repair", "broken-nvml"} & set(choice.cases))
    has_aliases = has_gpunode and "aliases" in choice.cases
    if is_compared:
        # A fleet of its own for each size, since idle nodes still cost some CPU.
        for size in sorted(choice.nodes):
            with nodes.booted(size) as fleet:
                for name in choice.contenders:
                    yield from _compare(name, fleet, choice)
    if has_aliases:
        yield from _aliases(choice)
    if has_gpunode and "containers" in choice.cases:
        yield from _containers(choice)


def _compare(name: str, fleet: Sequence[Node], choice: Choice) -> Rows:
    """A contender's converged state is the one that its own repair left."""
    with ExitStack() as stack:
        routes = {latency: stack.enter_context(reach(fleet, latency)) for latency in choice.latencies}
        nearest, configures = routes[min(routes)], CONTENDERS[name].repair is not None
        if configures and "repair" in choice.cases:
            for latency, hosts in routes.items():
                yield choice.row(
                    Key("repair", name, len(fleet), latency), partial(trials.repair, name, hosts)
                )
        elif configures:
            trials.repair(name, nearest)
        if "converged" in choice.cases:
            for latency, hosts in routes.items():
                key = Key("converged", name, len(fleet), latency)
                yield choice.row(key, partial(trials.converged, name, hosts))
        if configures and "broken-nvml" in choice.cases and len(fleet) == min(choice.nodes):
            trials.require_nvml_check(name, nearest)


def _aliases(choice: Choice) -> Rows:
    with nodes.booted(min(4, max(choice.nodes))) as fleet:
        with reach(fleet) as hosts:
            trials.repair("gpunode", hosts)
        for count in sorted(choice.aliases):
            with reach(fleet, aliases=count) as hosts:
                yield choice.row(
                    Key("aliases", "gpunode", count), partial(trials.converged, "gpunode", hosts)
                )


def _containers(choice: Choice) -> Rows:
    with nodes.booted(1, gpus=_MANY_GPUS) as (node,), reach([node], gpus=_MANY_GPUS) as hosts:
        trials.repair("gpunode", hosts)
        for running, wanted in pairwise([0, *sorted(choice.containers)]):
            _start_containers(node, running, wanted)
            yield choice.row(
                Key("containers", "gpunode", wanted), partial(trials.converged, "gpunode", hosts)
            )


def _start_containers(node: Node, running: int, wanted: int) -> None:
    """Each holds a GPU, so that gpunode has to examine it."""
    for first in range(running, wanted, _CONTAINERS_PER_POD):
        gpu = {"NVIDIA_VISIBLE_DEVICES": str(first // _CONTAINERS_PER_POD % _MANY_GPUS)}
        copies = min(_CONTAINERS_PER_POD, wanted - first)
        node.start_pod("sleep", "86400", handler="nvidia", env=gpu, containers=copies)
    if (found := int(node.exec("pgrep", "-cfx", "sleep 86400").stdout)) != wanted:
        raise BenchmarkError(f"{found} containers run on {node.name}, not {wanted}")


def _start_up(choice: Choice) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        for name, command in START_UPS.items():
            trial = partial(trials.start_up, command, Path(folder))
            trial()  # Writes the bytecode.
            yield choice.row(Key("start-up", name), trial)
