"""Comparison of the settings that several hosts need."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from gpunode.errors import FileError
from gpunode.kube.objects import Object
from gpunode.model.snapshot.reads import NotCollectedError
from gpunode.rules.cluster.model.hosts import ExaminedHost
from gpunode.rules.cluster.model.node_needs import NodeNeeds
from gpunode.rules.rule import NotCheckedError

T = TypeVar("T")


@dataclass
class Asked(Generic[T]):
    answers: dict[str, T] = field(default_factory=dict)
    without_gpu: list[str] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)  # Why each of these has no answer.


def ask(hosts: Iterable[ExaminedHost], question: Callable[[NodeNeeds], T]) -> Asked[T]:
    """Call `question` for each GPU host, and record why the other hosts have no answer."""
    asked: Asked[T] = Asked()
    for host in hosts:
        try:
            if host.host.has_gpus:
                asked.answers[host.name] = question(NodeNeeds(host.host))
            else:
                asked.without_gpu.append(host.name)
        except NotCollectedError as gap:
            asked.unknown[host.name] = (
                f"the host's snapshot does not cover {gap.wanted[1]}. Take a new snapshot"
            )
        except (NotCheckedError, FileError) as error:
            asked.unknown[host.name] = str(error)
    return asked


def groups(answers: Mapping[str, Object]) -> list[tuple[list[str], Object]]:
    """Return each distinct answer with its hosts, the commonest first."""
    found: dict[str, tuple[list[str], Object]] = {}
    for name, answer in answers.items():
        found.setdefault(json.dumps(answer, sort_keys=True), ([], answer))[0].append(name)
    return sorted(found.values(), key=lambda group: -len(group[0]))


def differences(answers: Mapping[str, Object]) -> dict[str, dict[str, list[str]]]:
    """Return, for each key that differs, the hosts grouped by their value as text."""
    flat = {name: dict(leaves(answer)) for name, answer in answers.items()}
    found: dict[str, dict[str, list[str]]] = {key: {} for theirs in flat.values() for key in theirs}
    for key, by_value in found.items():
        for name, theirs in flat.items():
            by_value.setdefault(theirs.get(key, "unset"), []).append(name)
    return {key: by_value for key, by_value in found.items() if len(by_value) > 1}


def leaves(value: Any, *path: str) -> Iterator[tuple[str, str]]:
    """Yield each dotted key with its value as text."""
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        value = {entry["name"]: entry["value"] for entry in value}
    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves(child, *path, key)
    else:
        yield ".".join(path), json.dumps(value)
