"""Gathers the hosts of which the same is to be said."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar, get_args

from gpunode.report.model import HostReport, ReportedFinding
from gpunode.rules.rule import Severity

T = TypeVar("T", bound=Hashable)

MOST_CASES = 8
MOST_OF_A_SHAPE = 3
_NAME_OR_NUMBER = re.compile(r"[\w.:@-]+")


@dataclass
class Case(Generic[T]):
    said: T
    hosts: list[str]


def cases(pairs: Iterable[tuple[str, T]]) -> list[Case[T]]:
    """Of hosts and what is said of each. The commonest comes first."""
    hosts: dict[T, dict[str, None]] = {}
    for host, said in pairs:
        hosts.setdefault(said, {})[host] = None
    return sorted((Case(said, list(names)) for said, names in hosts.items()), key=lambda one: -len(one.hosts))


def sample(many: Sequence[Case[T]], text_of: Callable[[T], str]) -> tuple[list[Case[T]], list[Case[T]]]:
    """Those to show, and the rest. One that is worded differently goes before a second that is only
    about another pod or address, so that the odd host is not drowned."""
    if len(many) <= MOST_CASES:
        return list(many), []
    shapes: dict[str, list[int]] = {}
    for place, case in enumerate(many):
        shapes.setdefault(_shape(text_of(case.said), case.hosts[0]), []).append(place)
    in_turn = [one[turn] for turn in range(MOST_OF_A_SHAPE) for one in shapes.values() if turn < len(one)]
    chosen = set(in_turn[:MOST_CASES])
    return [many[at] for at in sorted(chosen)], [one for at, one in enumerate(many) if at not in chosen]


def _shape(text: str, host: str) -> str:
    def blurred(word: re.Match[str]) -> str:
        return "#" if host in word[0] or any(map(str.isdigit, word[0])) else word[0]

    return _NAME_OR_NUMBER.sub(blurred, text)


def hosts_of(many: Iterable[Case[T]]) -> list[str]:
    return list(dict.fromkeys(host for case in many for host in case.hosts))


class Account(NamedTuple):
    """A finding, in the words that are shown."""

    evidence: str
    breaks: str
    remedy: str
    avoid: str
    fix: str
    explains: str


LABELS = dict(zip(Account._fields[1:], ("Breaks", "Remedy", "Avoid", "Cure", "Explains"), strict=True))


@dataclass
class FindingGroup:
    rule: str
    severity: Severity
    is_fixed: bool
    cases: list[Case[Account]]

    def __post_init__(self) -> None:
        self.hosts = hosts_of(self.cases)
        self._shared = {name for name in LABELS if len({getattr(one.said, name) for one in self.cases}) == 1}

    def shared(self) -> list[tuple[str, str]]:
        """Labels and texts that hold for every case, and so are said once."""
        return _labelled(self.cases[0].said, self._shared)

    def own(self, account: Account) -> list[tuple[str, str]]:
        return _labelled(account, LABELS.keys() - self._shared)


def _labelled(account: Account, names: set[str]) -> list[tuple[str, str]]:
    texts = account._asdict()
    return [(label, texts[name]) for name, label in LABELS.items() if name in names and texts[name]]


def finding_groups(reports: Iterable[HostReport]) -> list[FindingGroup]:
    """Worst first, then by how many hosts have them."""
    found: dict[tuple[str, Severity, bool], list[tuple[str, Account]]] = {}
    for report in reports:
        for one in report.findings:
            fix, explains = _fix(one, report), ", ".join(one.explains)
            account = Account(one.evidence, one.breaks, one.remedy, one.avoid, fix, explains)
            key = (one.rule, one.severity, one.fix == "applied")
            found.setdefault(key, []).append((report.name, account))
    groups = [FindingGroup(*key, cases(pairs)) for key, pairs in found.items()]
    return sorted(
        groups, key=lambda one: (one.is_fixed, get_args(Severity).index(one.severity), -len(one.hosts))
    )


def _fix(finding: ReportedFinding, report: HostReport) -> str:
    if finding.fix == "applied":
        return "Fixed by this run."
    if finding.fix == "withheld":
        return f"`gpunode apply` holds back. {finding.blocked_reason}"
    if finding.fix == "none":
        return "By hand; `gpunode apply` does not fix this."
    activations = [
        f" It {one.how}s {one.unit}, which stops {'' if one.stops_workloads else 'no '}workloads."
        for one in report.restarts
        if finding.rule in one.rules and one.how != "watch"
    ]
    return "`gpunode apply` fixes this." + "".join(activations)
