"""Groups the hosts that have the same finding or message."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar, get_args

from gpunode.report.model import HostReport, ReportedFinding
from gpunode.rules.rule import Severity

T = TypeVar("T", bound=Hashable)

MOST_CASES = 8
MOST_PER_SHAPE = 3
_NAME_OR_NUMBER = re.compile(r"[\w.:@-]+")


@dataclass
class Case(Generic[T]):
    said: T
    hosts: list[str]


def cases(pairs: Iterable[tuple[str, T]]) -> list[Case[T]]:
    """Group (host, value) pairs by value, the commonest first."""
    hosts: dict[T, dict[str, None]] = {}
    for host, said in pairs:
        hosts.setdefault(said, {})[host] = None
    found = [Case(said, list(names)) for said, names in hosts.items()]
    return sorted(found, key=lambda case: -len(case.hosts))


def sample(many: Sequence[Case[T]], text_of: Callable[[T], str]) -> tuple[list[Case[T]], list[Case[T]]]:
    """Split cases into those to show and the rest.

    A case that is worded differently goes before one that only names another pod or address, so that the odd
    host is not drowned.
    """
    if len(many) <= MOST_CASES:
        return list(many), []
    shapes: dict[str, list[int]] = {}
    for index, case in enumerate(many):
        shapes.setdefault(_shape(text_of(case.said), case.hosts[0]), []).append(index)
    in_turn = [
        places[turn] for turn in range(MOST_PER_SHAPE) for places in shapes.values() if turn < len(places)
    ]
    chosen = set(in_turn[:MOST_CASES])
    return [many[at] for at in sorted(chosen)], [case for at, case in enumerate(many) if at not in chosen]


def _shape(text: str, host: str) -> str:
    def blurred(word: re.Match[str]) -> str:
        return "#" if host in word[0] or any(map(str.isdigit, word[0])) else word[0]

    return _NAME_OR_NUMBER.sub(blurred, text)


def hosts_of(many: Iterable[Case[T]]) -> list[str]:
    return list(dict.fromkeys(host for case in many for host in case.hosts))


class FindingText(NamedTuple):
    """A finding, in the words that are shown."""

    evidence: str
    breaks: str
    fix: str  # What the changes that are shown beside it do.
    next_step: str
    avoid: str
    explains: str


LABELS = dict(zip(FindingText._fields[1:], ("Breaks", "Fix", "Next", "Avoid", "Explains"), strict=True))


@dataclass
class FindingGroup:
    rule: str
    severity: Severity
    is_fixed: bool
    cases: list[Case[FindingText]]

    def __post_init__(self) -> None:
        self.hosts = hosts_of(self.cases)
        self._shared = {
            name for name in LABELS if len({getattr(case.said, name) for case in self.cases}) == 1
        }

    def shared(self) -> list[tuple[str, str]]:
        """Return the labels and texts that hold for every case, and so are shown once."""
        return _labelled(self.cases[0].said, self._shared)

    def own(self, text: FindingText) -> list[tuple[str, str]]:
        return _labelled(text, LABELS.keys() - self._shared)


def _labelled(text: FindingText, names: set[str]) -> list[tuple[str, str]]:
    texts = text._asdict()
    return [(label, texts[name]) for name, label in LABELS.items() if name in names and texts[name]]


def finding_groups(reports: Iterable[HostReport], beside_changes: bool = False) -> list[FindingGroup]:
    """Group the hosts' findings by rule, the worst first and then the most widespread."""
    found: dict[tuple[str, Severity, bool], list[tuple[str, FindingText]]] = {}
    for report in reports:
        for finding in report.findings:
            is_in_hand = finding.fix == "applied" or (finding.fix == "planned" and beside_changes)
            steps = (finding.remedy, "") if is_in_hand else ("", _next_step(finding, report))
            explains = ", ".join(finding.explains)
            text = FindingText(finding.evidence, finding.breaks, *steps, finding.avoid, explains)
            key = (finding.rule, finding.severity, finding.fix == "applied")
            found.setdefault(key, []).append((report.name, text))
    groups = [FindingGroup(*key, cases(pairs)) for key, pairs in found.items()]
    rank = get_args(Severity).index
    return sorted(groups, key=lambda group: (group.is_fixed, rank(group.severity), -len(group.hosts)))


def _next_step(finding: ReportedFinding, report: HostReport) -> str:
    if finding.fix != "planned":
        return finding.next_step
    activations = [
        f" It {restart.how}s {restart.unit}, which stops {'' if restart.stops_workloads else 'no '}workloads."
        for restart in report.restarts
        if finding.rule in restart.rules and restart.how != "watch"
    ]
    return f"{finding.remedy} `gpunode apply` makes this change, after showing it.{''.join(activations)}"
