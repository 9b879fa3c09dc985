"""What a check's report comes to, in the words of a Node's condition and events."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Literal

from gpunode.formats.terminal import printable
from gpunode.kube.own_node import Event
from gpunode.report.model import HostReport, ReportedFinding
from gpunode.report.states import rule_states
from gpunode.rules.registry import host_rules

LONGEST_MESSAGE = 1024  # In bytes, as for an event's note.


def bounded(text: str, most: int = LONGEST_MESSAGE) -> str:
    """Return the text as one printable line of at most `most` bytes."""
    line = printable(" ".join(text.split())).encode()
    return line.decode() if len(line) <= most else line[: most - 3].decode(errors="ignore") + "..."


def now() -> datetime:
    return datetime.now(timezone.utc)


@dataclass(frozen=True)
class Verdict:
    """Two verdicts are equal if they differ only in their wording, which may hold a time or a count."""

    is_faulty: Literal["True", "False", "Unknown"]
    reason: str
    message: str = field(compare=False)
    severities: dict[str, str] = field(default_factory=dict)  # By rule.
    evidence: dict[str, str] = field(default_factory=dict, compare=False)
    # The rules whose finding may still hold, though it is not listed.
    undecided: frozenset[str] = field(default_factory=lambda: frozenset(host_rules()))
    time: datetime = field(default_factory=now, compare=False)

    @property
    def errors(self) -> set[str]:
        return {rule for rule, severity in self.severities.items() if severity == "error"}

    def changes_since(self, known: dict[str, str]) -> list[tuple[str, Event]]:
        """Return an event for each rule whose finding has come or gone. `known` are earlier severities."""
        changes = []
        for rule, severity in self.severities.items():
            if known.get(rule) != severity:
                text = bounded(f"[{rule}] {severity}: {self.evidence[rule]}")
                changes.append((rule, Event(self.time, "GPUFaultFound", text, severity != "advice")))
        for rule in sorted(known.keys() - self.severities.keys() - self.undecided):
            changes.append(
                (rule, Event(self.time, "GPUFaultGone", f"[{rule}] The fault is no longer found."))
            )
        return changes


def _for_event(finding: ReportedFinding) -> str:
    """Return what an event says. Drift breaks nothing, so its news is the step that ends it."""
    return f"{finding.evidence} {finding.next_step}" if finding.drift else finding.evidence


def verdict_on(report: HostReport) -> Verdict:
    worst: dict[str, ReportedFinding] = {}
    for finding in report.findings:  # The worst come first.
        worst.setdefault(finding.rule, finding)
    errors = [finding for finding in worst.values() if finding.severity == "error"]
    is_faulty: Literal["True", "False", "Unknown"] = "True"
    if errors:
        reason = errors[0].rule.title().replace("-", "")
        message = " ".join(f"[{error.rule}] {error.evidence}" for error in errors)
    elif report.status == "errors":  # No rule can name the cause.
        failed = (check for check in report.verification if check.result == "failed")
        reason, message = "CheckFailed", " ".join(f"The {c.where} check failed: {c.detail}." for c in failed)
    elif report.status == "failed":
        is_faulty, reason, message = "Unknown", "NotChecked", report.message or ""
    elif report.status == "skipped":
        is_faulty, reason, message = "False", "NoGPU", report.message or ""
    else:
        is_faulty, reason, message = "False", "NoErrorFound", "gpunode found no error on this host."
    states = rule_states(report).items()
    return Verdict(
        is_faulty,
        reason,
        bounded(message),
        {rule: finding.severity for rule, finding in worst.items()},
        {rule: bounded(_for_event(finding)) for rule, finding in worst.items()},
        frozenset(rule for rule, state in states if state in ("unread", "not-checked", "symptom")),
    )
