"""The types of a rule and of what it finds.

To add a rule, put a module in a directory under `rules/` that defines `RULE = Rule(...)`; `registry` finds it
by that name. Its `check` reads a `HostState` and yields a `Fault` for each problem, and `diagnose` turns each
fault into a `Finding`. A check never touches the host: it reads the snapshot, and a fix only describes edits.
`system/daemon_reload_owed.py` is a short example. Every rule needs a test that makes it fire.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from gpunode.model.edits import Edit
from gpunode.model.host_state import HostState
from gpunode.model.platform import KNOWN, Kind
from gpunode.model.snapshot.reads import Reads

# Worst first: broken now; at risk or partly broken; worth knowing.
Severity = Literal["error", "warning", "advice"]
# Each level includes those before it: config files, a live host, a loaded driver, an NVML that answers.
Need = Literal["files", "host", "driver", "nvml"]
# The part of a host that one of the pyinfra operations manages.
Part = Literal["toolkit", "runtime", "devices"]
EVERY_PART: tuple[Part, ...] = get_args(Part)


class NotCheckedError(Exception):
    """A check that cannot finish. The message says why, as a clause that follows "because"."""


@dataclass(frozen=True)
class Drift:
    """A version that differs from its setting. It makes a plan pending, even if no apply can end it."""

    setting: str
    wanted: str
    found: str  # "none" if the host lacks the part.


@dataclass(frozen=True)
class Fault:
    """One problem that a check has found on one host."""

    evidence: str  # What was seen, in whole sentences, with the paths and values.
    remedy: str  # What the user should do on this host.
    # Returns the edits that fix the fault, or raises `NoSafeFixError` with the reason why none are safe.
    fix: Callable[[], list[Edit]] | None = None
    severity: Severity | None = None  # Overrides the rule's severity. A milder fault must also set `breaks`.
    on_request: bool = False  # The fix is blocked unless `gpu_fix` names the rule.
    repoints: bool = False  # The fix replaces a handler's missing binary, so may edit the Operator's files.
    breaks: str | None = None  # Overrides the rule's `breaks`.
    symptom_of: tuple[str, ...] = ()  # Ids of rules that explain this fault, as does whatever explains them.
    drift: Drift | None = None

    def rated(self, severity: Severity, breaks: str, *, when: bool) -> "Fault":
        """Return the fault with this severity and `breaks` if `when` holds, and otherwise unchanged."""
        return replace(self, severity=severity, breaks=breaks) if when else self


@dataclass(frozen=True, kw_only=True)
class RuleText:
    """The description of a host or cluster rule, for reports, `gpunode explain` and docs/rules.md."""

    id: str  # Unique, in lower case with hyphens. Users put it in settings, so it never changes.
    severity: Severity  # The default for the rule's faults.
    meaning: str  # What is wrong, in a sentence.
    # Error messages that users see, with `*` for what varies. docs/explain.md says how to write them.
    symptoms: tuple[str, ...] = ()
    # Errors that have many other causes. They count only in a text about GPUs, and after every symptom.
    vague_symptoms: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()  # Phrases that make this cause likelier, but count only beside a symptom.
    deciding_hints: tuple[str, ...] = ()  # Hints that settle which cause a shared symptom has.
    breaks: str  # What fails as a result.
    sign: str  # How to tell this cause, by hand, from other causes of the same error.
    remedy: str  # The general remedy. Each fault gives the remedy for its own host.
    avoid: str = ""  # A popular remedy that makes things worse.
    fixed: str = "no"  # Whether `apply` fixes the fault: "yes", "no", "on request", or a few words on when.
    # Ids of rules whose findings are hidden as symptoms, unless they have a fix, while this one has an error.
    explains: tuple[str, ...] = ()

    def breaks_at(self, severity: Severity | None) -> str:
        """Return the rule's own `breaks`, unless the case is milder and that text would overstate it."""
        order = get_args(Severity)
        return self.breaks if order.index(severity or self.severity) <= order.index(self.severity) else ""


@dataclass(frozen=True, kw_only=True)
class Rule(RuleText):
    """A rule that checks one host."""

    # Yields the host's faults. It may raise `NotCheckedError` at any point; earlier faults are kept.
    check: Callable[[HostState], Iterable[Fault]]
    needs: Need = "files"  # On a host that lacks this, `check` is not called and the rule is "not checked".
    # Where the rule holds. If that includes `linux` and not `unknown`, it is "not checked" on the latter.
    platforms: tuple[Kind, ...] = KNOWN
    needs_gpu: bool = True  # Whether to skip the rule on a host without GPUs.
    in_kind_nodes: bool = True  # False for what a kind node shares with its host, such as the kernel.
    parts: tuple[Part, ...] = ()  # The operations that run it, besides the whole deploy and `verified`.
    # What the snapshot must hold for `check`. A path that is not listed costs a second read of the host.
    reads: Reads = field(default_factory=Reads)


@dataclass(frozen=True)
class Finding:
    """A fault as it is reported: with its rule's defaults filled in, and its fix turned into edits."""

    rule: str  # The rule's id.
    severity: Severity
    evidence: str
    remedy: str
    edits: tuple[Edit, ...] = ()  # Empty if there is no fix, or the fix is blocked.
    blocked_reason: str | None = None  # Why the fix is blocked, and what would permit it.
    breaks: str = ""
    avoid: str = ""
    explains: tuple[str, ...] = ()  # The rules whose findings were hidden as its symptoms.
    symptom_of: tuple[str, ...] = ()
    drift: Drift | None = None


@dataclass(frozen=True)
class NotChecked:
    rule: str
    reason: str  # A clause that follows "because".
