"""What `doctor` prints: each fault once, with the hosts that have it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from gpunode.report.grouping import Case, FindingGroup, cases, finding_groups, hosts_of, sample
from gpunode.report.model import HostReport
from gpunode.report.render import summary, text
from gpunode.report.render.text import SEVERITY_COLOURS, Line
from gpunode.report.wording import counted, host_list, some_of
from gpunode.rules.cluster_rule import CLUSTER

MOST_HOSTS, MOST_RULES = 6, 4
Value = TypeVar("Value", bound=tuple[object, ...])


def lines(reports: Sequence[HostReport], verbose: bool = False) -> list[Line]:
    view = _View(reports, verbose)
    sections = [
        *map(view.finding, finding_groups(reports)),
        view.failures(),
        view.not_checked(),
        view.checks(),
        summary.of_diagnosis(reports),
    ]
    found: list[Line] = [] if view.is_fleet else [(f"[{reports[0].name}]", None)]
    for section in filter(None, map(list, sections)):
        found += [*section, ("", None)]
    return text.safe(found[:-1])


class _View:
    def __init__(self, reports: Sequence[HostReport], verbose: bool) -> None:
        self.reports, self.verbose, self.is_fleet = reports, verbose, len(reports) > 1

    def finding(self, group: FindingGroup) -> Iterator[Line]:
        spread = f" ({summary.spread(group.hosts, self.reports)})" if self.is_fleet else ""
        yield f"{group.severity}: {group.rule}{spread}", SEVERITY_COLOURS[group.severity]
        shown, rest = self._sample(group.cases)
        for case in shown:
            yield f"  {case.said.evidence}", None
            yield from self._hosts(case.hosts)
            yield from ((f"    {label}: {words}", None) for label, words in group.own(case.said))
        yield from self._rest(rest)
        yield from ((f"  {label}: {words}", None) for label, words in group.shared())

    def failures(self) -> Iterator[Line]:
        failed = [report for report in self.reports if report.status == "failed" and report.message]
        if failed:
            yield "could not be read:", "red"
        yield from self._grouped((report.name, ((f"  {report.message}", None),)) for report in failed)

    def not_checked(self) -> Iterator[Line]:
        most = None if self.verbose else MOST_RULES
        gaps = [
            (report.name, f"  {counted(len(rules), 'rule')}, because {reason}: {some_of(rules, most)}")
            for report in self.reports
            for reason, rules in text.unchecked_rules(report).items()
        ]
        if gaps:
            yield "not checked:", "yellow"
        yield from self._grouped((name, ((words, None),)) for name, words in gaps)

    def checks(self) -> Iterator[Line]:
        return self._grouped(
            (report.name, tuple(text.check_lines(check, brief=not self.verbose)))
            for report in self.reports
            for check in report.verification
            if check.where == "host" and (self.verbose or not self.is_fleet or summary.is_notable(check))
        )

    def _grouped(self, pairs: Iterable[tuple[str, tuple[Line, ...]]]) -> Iterator[Line]:
        shown, rest = self._sample(cases(pairs))
        for case in shown:
            yield from case.said
            yield from self._hosts(case.hosts)
        yield from self._rest(rest)

    def _sample(self, many: list[Case[Value]]) -> tuple[list[Case[Value]], list[Case[Value]]]:
        return sample(many, str) if self.is_fleet and not self.verbose else (many, [])

    def _hosts(self, names: list[str]) -> Iterator[Line]:
        if self.is_fleet and CLUSTER in names:
            yield "    in the cluster as a whole", "blue"
            names = [name for name in names if name != CLUSTER]
        if self.is_fleet and names:
            count = f"{summary.spread(names, self.reports)}: " if len(names) > 1 else ""
            yield f"    on {count}{host_list(names, None if self.verbose else MOST_HOSTS)}", "blue"

    def _rest(self, rest: list[Case[Value]]) -> Iterator[Line]:
        if rest:
            yield f"  And {len(rest)} more that differ from these; --verbose shows them.", None
            yield from self._hosts(hosts_of(rest))
