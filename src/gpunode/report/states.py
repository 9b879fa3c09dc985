"""The state of each rule on a host. Only a rule that ran to its end and found nothing is clean."""

from typing import Literal, get_args

from gpunode.report.model import HostReport
from gpunode.rules.registry import host_rules

State = Literal["error", "symptom", "warning", "advice", "unread", "not-checked", "cured", "clean"]
WORST_FIRST: tuple[State, ...] = get_args(State)


def was_read(report: HostReport) -> bool:
    return report.status != "failed" or bool(report.checked_by or report.changes)


def rule_states(report: HostReport) -> dict[str, State]:
    """Return the state of each rule that applies. Most rules do not apply to a host without a GPU."""
    if not was_read(report):
        return dict.fromkeys(host_rules(), "unread")
    states: dict[str, State] = dict.fromkeys(report.checked_by, "clean")
    seen: list[tuple[str, State]] = [(gap.rule, "not-checked") for gap in report.not_checked]
    for finding in report.findings:
        if finding.fix == "applied":
            seen.append((finding.rule, "cured"))
        else:
            seen.append((finding.rule, finding.severity))
            seen.extend((rule, "symptom") for rule in finding.explains)
    for rule, state in seen:
        states[rule] = min(states.get(rule, state), state, key=WORST_FIRST.index)
    return states
