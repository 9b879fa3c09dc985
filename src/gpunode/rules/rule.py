"""The shape of a rule and of what it finds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from gpunode.edits import Edit
from gpunode.runtimes.node import Node

Severity = Literal["error", "warning", "advice"]


@dataclass(frozen=True)
class Fault:
    evidence: str
    remedy: str
    cure: Callable[[], list[Edit]] | None = None  # May raise `NoCureError`.
    severity: Severity | None = None  # Where this case differs from the rule's.
    on_request: bool = False  # The cure waits for `gpu_fix`.
    repoints: bool = False  # The cure mends a handler's missing binary, even in a file of the GPU Operator's.


@dataclass(frozen=True)
class Rule:
    id: str
    severity: Severity
    meaning: str
    symptoms: tuple[str, ...]  # The error texts that users see.
    check: Callable[[Node], Iterable[Fault]]
    needs_gpu: bool = True


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    evidence: str
    remedy: str
    edits: tuple[Edit, ...] = ()
    withheld: str | None = None  # Why there are no edits, with what would permit them.
