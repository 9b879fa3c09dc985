"""Merges the hosts' blocks into sections, so that what is the same on several hosts is shown once."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from gpunode.report.grouping import Case, FindingGroup, cases, finding_groups, hosts_of, sample
from gpunode.report.model import HostReport
from gpunode.report.render import change_lines, summary
from gpunode.report.render.blocks import ORDER, Block, Item, blocks_of
from gpunode.report.render.text import SEVERITY_COLOURS
from gpunode.report.style import Style, View
from gpunode.report.wording import MOST_NAMED, counted, host_names
from gpunode.rules.cluster_rule import CLUSTER
from gpunode.rules.registry import all_rules, host_rules

ONLY_VERBOSE = ("Avoid", "Explains")
Value = TypeVar("Value", bound=tuple[object, ...])


class Section(NamedTuple):
    hosts: str  # In words.
    items: list[Item]


def sections(reports: Sequence[HostReport], view: View, style: Style) -> list[Section]:
    """Return the sections, the worst first and then the most widespread."""
    return _Merger(reports, view, style).sections()


class _Merger:
    def __init__(self, reports: Sequence[HostReport], view: View, style: Style) -> None:
        self.reports, self.view, self.style = reports, view, style

    def sections(self) -> list[Section]:
        alike: dict[Hashable, list[tuple[HostReport, Block]]] = {}
        for report in self.reports:
            for block in blocks_of(report, self.view, self.style):
                if block.findings or block.items or block.details:
                    alike.setdefault(block.key(self.style), []).append((report, block))
        parts = [part for group in alike.values() for part in self._parts(group)]
        places = {report.name: place for place, report in enumerate(self.reports)}
        parts.sort(key=lambda part: (part[0], -len(part[1]), [places[name] for name in part[1]]))
        found: list[Section] = []
        previous = None
        for _, hosts, items in parts:
            if hosts != previous:
                found.append(Section(self._names(hosts), []))
            # Under `cluster check` the names are those of Nodes, which --limit does not know.
            is_part = len(hosts) < min(len(self.reports), MOST_NAMED + 1) and CLUSTER not in places
            complete = partial(self.style.completed, only=hosts if is_part else ())
            found[-1].items.extend(item._replace(text=complete(item.text)) for item in items)
            previous = hosts
        idle = [
            report.name for report in self.reports if report.status == "healthy" and not report.is_provisional
        ]
        if self.view == "plan" and idle and any(report.status == "pending" for report in self.reports):
            found.append(Section(self._names(idle), [Item("no change", "green")]))
        return found

    def _parts(
        self, group: list[tuple[HostReport, Block]]
    ) -> Iterator[tuple[int, tuple[str, ...], list[Item]]]:
        """Yield the rank, the hosts and the items of what these blocks say."""
        first, hosts = group[0][1], tuple(dict.fromkeys(report.name for report, _ in group))
        rank = ORDER.index(first.kind)
        details: dict[str, list[tuple[str, tuple[Item, ...]]]] = {}
        for report, block in group:
            for topic, said in block.details:
                details.setdefault(topic, []).append((report.name, said))
        if not first.findings and not first.items:  # Nothing is shared, so each case is a part by itself.
            for pairs in details.values():
                shown, rest = self._sample(cases(pairs))
                yield from ((rank, tuple(case.hosts), list(case.said)) for case in shown)
                if rest:
                    yield rank, tuple(hosts_of(rest)), [Item(_more(rest))]
            return
        with_findings = (report.model_copy(update={"findings": block.findings}) for report, block in group)
        items = [
            item
            for found in finding_groups(with_findings, self.view == "plan")
            for item in self._finding(found)
        ]
        for place, item in enumerate(first.items):
            diff = change_lines.common([block.items[place].diff for _, block in group])
            items.append(item._replace(diff=tuple(diff)))
        for pairs in details.values():
            shown, rest = self._sample(cases(pairs))
            for case in shown:
                items += [*case.said, *self._where(case.hosts, hosts)]
            items += [Item(_more(rest)), *self._where(hosts_of(rest), hosts)] if rest else []
        yield rank, hosts, items

    def _finding(self, group: FindingGroup) -> Iterator[Item]:
        """Yield a finding. Where it has several cases, the rule's own sentence stands over them."""
        is_one = len(group.cases) == 1
        what = group.cases[0].said.evidence if is_one else _meaning(group.rule)
        yield Item(f"{group.severity}: {what}  [{group.rule}]", SEVERITY_COLOURS[group.severity])
        shown, rest = ([], []) if is_one else self._sample(group.cases)
        for case in shown:
            where = f"On {self._names(case.hosts)}: " if len(group.hosts) > 1 else ""
            yield Item(where + case.said.evidence, None, 1)
            yield from self._labelled(group.own(case.said), 2)
        if rest:
            yield Item(f"On {self._names(hosts_of(rest))}: {_more(rest)}", None, 1)
        yield from self._labelled(group.shared(), 1)

    def _labelled(self, texts: Iterable[tuple[str, str]], depth: int) -> Iterator[Item]:
        for label, words in texts:
            if self.style.verbose or label not in ONLY_VERBOSE:
                yield Item(f"{label}: {words}", None, depth)

    def _sample(self, many: list[Case[Value]]) -> tuple[list[Case[Value]], list[Case[Value]]]:
        return sample(many, str) if len(self.reports) > 1 and not self.style.verbose else (many, [])

    def _where(self, names: Sequence[str], of_section: Sequence[str]) -> list[Item]:
        return [Item(f"on {self._names(names)}", "blue", 1)] if len(names) < len(of_section) else []

    def _names(self, names: Sequence[str]) -> str:
        hosts = [name for name in names if name != CLUSTER]
        listed = host_names(hosts, self.style.verbose)
        if len(hosts) > MOST_NAMED:
            listed += f" ({summary.spread(hosts, self.reports)})"
        return ", ".join(filter(None, ["the cluster as a whole" if CLUSTER in names else "", listed]))


def _more(rest: Sequence[object]) -> str:
    return f"{counted(len(rest), 'more case')}, which -v shows."


def _meaning(rule: str) -> str:
    return (host_rules().get(rule) or all_rules()[rule]).meaning  # The cluster's rules are slow to load.
