"""The shape of a rule and of what it finds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from gpunode.model.edits import Edit
from gpunode.model.node import HostState
from gpunode.model.snapshot.reads import Reads

Severity = Literal["error", "warning", "advice"]
# Each includes those before it: a live host, a loaded driver, an NVML that answers.
Need = Literal["files", "host", "driver", "nvml"]
# What one of the pyinfra operations looks after.
Part = Literal["toolkit", "runtime", "devices"]
EVERY_PART: tuple[Part, ...] = get_args(Part)


class NotCheckedError(Exception):
    """A check cannot look, or not at everything. The text says why, as a clause that follows "because"."""


@dataclass(frozen=True)
class Fault:
    evidence: str
    remedy: str
    fix: Callable[[], list[Edit]] | None = None  # May raise `NoSafeFixError`.
    severity: Severity | None = None  # Where this case differs from the rule's.
    on_request: bool = False  # The fix waits for `gpu_fix`.
    repoints: bool = False  # The fix fixes a handler's missing binary, even in a file of the GPU Operator's.
    breaks: str | None = None  # What this case breaks. A case with a severity of its own must give it.
    symptom_of: tuple[str, ...] = ()  # Rules that explain this case, as does whatever explains them.


@dataclass(frozen=True, kw_only=True)
class RuleText:
    """What is said of a fault, be it a host's or a cluster's."""

    id: str
    severity: Severity
    meaning: str
    symptoms: tuple[str, ...]  # The error texts that users see, with `*` for what varies.
    # Errors that have many other causes. They count only in a text about GPUs, and after every symptom.
    vague_symptoms: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()  # Texts that, beside a symptom, speak for this cause. Alone they say nothing.
    breaks: str
    sign: str  # What tells it from other causes of the same error, by hand.
    remedy: str  # In general. A fault gives the one for its host.
    avoid: str = ""  # The popular remedy that makes things worse.
    fixed: str  # Whether apply fixes it: yes, no, on request, or a few words on when.
    explains: tuple[str, ...] = ()  # Rules whose findings are mere symptoms while this one finds an error.

    def breaks_at(self, severity: Severity | None) -> str:
        """Return the rule's own `breaks`, unless the case is milder and that text would overstate it."""
        order = get_args(Severity)
        return self.breaks if order.index(severity or self.severity) <= order.index(self.severity) else ""


@dataclass(frozen=True, kw_only=True)
class Rule(RuleText):
    check: Callable[
        [HostState], Iterable[Fault]
    ]  # May raise `NotCheckedError`, also after it has found some.
    needs: Need = "files"
    needs_gpu: bool = True
    in_kind_nodes: bool = True  # Not so for what they share with their host, such as the kernel.
    parts: tuple[Part, ...] = ()  # With none, only the whole deploy and `verified` have it.
    reads: Reads = field(default_factory=Reads)


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    evidence: str
    remedy: str
    edits: tuple[Edit, ...] = ()
    blocked_reason: str | None = None  # Why there are no edits, with what would permit them.
    breaks: str = ""
    avoid: str = ""
    explains: tuple[str, ...] = ()  # The rules whose findings were left out as its symptoms.
    symptom_of: tuple[str, ...] = ()


@dataclass(frozen=True)
class NotChecked:
    rule: str
    reason: str
