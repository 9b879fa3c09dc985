"""Splits one host's report into blocks, such as a fault with the changes that fix it.

`sections` shows the blocks that are the same on several hosts once.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from gpunode.plan.bootstrap.stage import StageName
from gpunode.report.model import Change, HostReport, ReportedFinding, ReportedStage, StageStatus
from gpunode.report.render import change_lines, text
from gpunode.report.style import Style, View
from gpunode.report.wording import counted, some_of
from gpunode.rules.rule import Severity

MOST_RULES = 4
ORDER = ("failure", *get_args(StageName), *get_args(Severity), "change", "note", "check", "message")
STAGE_STATES: dict[StageStatus, text.Line] = {
    "unchanged": ("no change", "green"),
    "changed": ("done", "green"),
    "pending": ("to do", "yellow"),
    "waiting": ("later", "yellow"),
    "withheld": ("needs permission", "yellow"),
    "blocked": ("blocked", "red"),
    "failed": ("failed", "red"),
}
KEPT = {
    "package": ("This package stays", "These packages stay"),
    "hold": ("The hold on this package stays", "The hold on each of these packages stays"),
    "key": ("This key stays in rpm", "Each of these keys stays in rpm"),
    "file": ("This file stays", "Each of these files stays"),
}
STAGE_TITLES = {"gpu_node": "GPU set-up"}


class Item(NamedTuple):
    """One statement of a report."""

    text: str
    colour: str | None = None
    depth: int = 0
    diff: tuple[str, ...] = ()
    identity: int = 0  # Tells apart two changes that read the same.


@dataclass
class Block:
    kind: str  # One of ORDER.
    findings: list[ReportedFinding] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)  # Hosts share a block only if these are the same.
    # What may differ between the hosts of a block, such as their pods: groups of items, by topic.
    details: list[tuple[str, tuple[Item, ...]]] = field(default_factory=list)

    def key(self, style: Style) -> Hashable:
        faults = frozenset((finding.rule, finding.severity, finding.fix) for finding in self.findings)
        items = (
            (item.text, item.identity, item.diff if style.verbose else change_lines.essence(item.diff))
            for item in self.items
        )
        return self.kind, faults, tuple(items)


def blocks_of(report: HostReport, view: View, style: Style) -> Iterator[Block]:
    if report.message:
        yield _message(report, view)
    # A plan that was shown and then not applied has nothing new to say.
    if view != "result" or report.applied or (report.stages and report.outcome == "unfinished"):
        yield from (_stage(stage, view, style) for stage in report.stages)
        yield from _planned(report, style) if view == "plan" else _Faults(report.findings).blocks.values()
        yield from [_done(report)] if view == "result" else []
        yield from _checks(report, view, style)
    yield from _kept(report) if view == "plan" else []
    for notice in report.notices if view == "check" else []:
        yield _single("note", _note(notice))
    for action in report.owed:
        why = "because it would take their GPUs from running containers"
        yield _single("note", Item(f"note: `systemctl {action}` is put off, {why}.", "yellow"))


def _note(notice: str) -> Item:
    return Item(f"note: {notice}", "yellow")


def _kept(report: HostReport) -> Iterator[Block]:
    """Yield what an uninstall leaves: the packages in one line, and the rest by reason."""
    lines: dict[tuple[str, str], list[str]] = {}
    for kept in report.kept:
        is_package = kept.kind == "package"
        name = f"{kept.name} {kept.detail}" if is_package else kept.name
        lines.setdefault((kept.kind, "" if is_package else f", because {kept.detail}"), []).append(name)
    for (kind, why), names in lines.items():
        yield _single("message", Item(f"{KEPT[kind][len(names) > 1]}{why}: {', '.join(names)}."))


def _single(kind: str, *items: Item) -> Block:
    return Block(kind, details=[("", items)])


def _message(report: HostReport, view: View) -> Block:
    labels = {"failed": "Failed. ", "not-attempted": "Not attempted: ", "saved": "Saved: "}
    colour = "red" if report.status in ("failed", "errors") else "yellow" if report.falls_short else None
    item = Item(f"{labels.get(report.status, '')}{report.message}", colour)
    return _single("failure" if report.status == "failed" else "message", item)


def _stage(stage: ReportedStage, view: View, style: Style) -> Block:
    """Return a stage's block, without the steps that are done: those were logged as they began."""
    state, colour = STAGE_STATES[stage.status]
    title = STAGE_TITLES.get(stage.name, stage.name.capitalize())
    items = [Item(f"{title} ({state}): {stage.summary}".removesuffix(": "), colour)]
    for step in stage.steps:
        if not step.done:
            diff = change_lines.diff_of(step, style) if view == "plan" else []
            items.append(Item(step.text, "blue", 1, tuple(diff)))
    if stage.later:
        items.append(Item(stage.later, None, 1))
    for blocker in stage.blockers:
        items += [Item(blocker.evidence, "red", 1), Item(f"Next: {blocker.remedy}", None, 1)]
    if stage.blocked_reason:
        items.append(Item(f"Next: {stage.blocked_reason}", "yellow", 1))
    items += [Item(f"note: {notice}", "yellow", 1) for notice in stage.notices]
    return Block(stage.name, items=items)


class _Faults:
    """The blocks of one host's findings. Rules that ask for the same change share a block."""

    def __init__(self, findings: Iterable[ReportedFinding], sharing: Iterable[list[str]] = ()) -> None:
        self._together: dict[str, frozenset[str]] = {}
        for rules in sharing:
            joined = frozenset().union(*(self._together.get(rule, [rule]) for rule in rules))
            self._together.update(dict.fromkeys(joined, joined))
        self.blocks: dict[frozenset[str], Block] = {}
        for finding in findings:
            if finding.fix != "applied":
                block = self.block_for([finding.rule])
                block.findings.append(finding)
                block.kind = min(block.kind, finding.severity, key=ORDER.index)

    def block_for(self, rules: list[str]) -> Block:
        key = self._together.get(rules[0], frozenset(rules)) if rules else frozenset()
        return self.blocks.setdefault(key, Block("change"))


def _planned(report: HostReport, style: Style) -> Iterable[Block]:
    """Return the findings' blocks, each with the changes that fix them and what those put at risk."""
    sharing = [change.rules for change in report.changes] + [restart.rules for restart in report.restarts]
    faults = _Faults(report.findings, sharing)
    by_subject: dict[str, Block] = {}
    devices: list[tuple[Block, Change]] = []
    for change in report.changes:
        block = by_subject[change.path] = faults.block_for(change.rules)
        if change_lines.is_of_a_device(change) and not style.verbose:
            devices.append((block, change))
        elif change.kind in change_lines.OF_THE_MOMENT:
            block.details.append((change.kind, (Item(change_lines.headline(change), "red"),)))
        else:
            block.items.append(_change(change, style))
    for block in faults.blocks.values():
        if lines := change_lines.device_headlines([change for owner, change in devices if owner is block]):
            block.details.insert(0, ("devices", tuple(Item(line, "blue") for line in lines)))
    for restart in report.restarts:
        block = by_subject[restart.unit] = faults.block_for(restart.rules)
        colour = "red" if restart.stops_workloads else "yellow"
        block.items.append(Item(change_lines.activation(restart, False), colour))
    for disruption in report.disruptions:
        block = by_subject.get(disruption.subject) or faults.block_for([])
        line = change_lines.impact(disruption, None if style.verbose else change_lines.MOST_NAMES)
        block.details.append(("impact", (Item(line, "red"),)))
    others = []
    for notice in report.notices:
        if unit := next((restart.unit for restart in report.restarts if restart.unit in notice), None):
            by_subject[unit].details.append(("note", (_note(notice),)))
        else:
            others.append(_single("note", _note(notice)))
    return [*faults.blocks.values(), *others]


def _done(report: HostReport) -> Block:
    fixed = dict.fromkeys(finding.rule for finding in report.findings if finding.fix == "applied")
    restarts = (Item(change_lines.activation(restart, True), "yellow") for restart in report.restarts)
    return Block("change", items=[*(Item(f"fixed: {rule}", "green") for rule in fixed), *restarts])


def _change(change: Change, style: Style) -> Item:
    headline, identity = change_lines.headline(change), change_lines.identity(change)
    if what := change_lines.why_folded(change, style):
        return Item(f"{headline} ({what}; -v shows it)", "blue", identity=identity)
    return Item(headline, "blue", diff=tuple(change_lines.diff_of(change, style)), identity=identity)


def _checks(report: HostReport, view: View, style: Style) -> Iterator[Block]:
    """Yield what failed or could not be checked. What passed is in the summary's one line, or under `-v`."""
    gaps = text.unchecked_rules(report)
    for reason, rules in gaps.items():
        names = some_of(rules, None if style.verbose else MOST_RULES)
        line = f"not checked: {counted(len(rules), 'rule')}, because {reason}: {names}"
        yield Block("check", details=[("gaps", (Item(line, "yellow"),))])
    for check in report.verification:
        items = [item for item in check.items if item.result not in text.IN_ORDER and item.detail not in gaps]
        is_due = check.where == "host" or view in ("result", "check")
        if style.verbose or items or check.result == "failed" or (is_due and check.result != "passed"):
            shown = check if style.verbose else check.model_copy(update={"items": items})
            lines = text.check_lines(shown, brief=not style.verbose)
            found = (
                Item(line.lstrip(), colour, (len(line) - len(line.lstrip())) // 2) for line, colour in lines
            )
            yield Block("check", details=[(check.where, tuple(found))])
