"""A run as one page that loads nothing and runs nothing."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache

import jinja2
from markupsafe import Markup, escape

from gpunode.formats.terminal import printable
from gpunode.report.grouping import cases, finding_groups
from gpunode.report.model import HostReport, RunReport
from gpunode.report.render import summary, text
from gpunode.report.states import WORST_FIRST, State, rule_states
from gpunode.report.wording import counted, host_list
from gpunode.resources import SHIPPED
from gpunode.rules.registry import all_rules

# Each state has a sign of its own, so that colour only repeats it.
SIGNS: dict[State, tuple[str, str]] = {
    "error": ("E", "error"),
    "symptom": ("s", "symptom of another error"),
    "warning": ("W", "warning"),
    "advice": ("A", "advice"),
    "unread": ("!", "host could not be read"),
    "not-checked": ("?", "not checked"),
    "cured": ("+", "cured by this run"),
    "clean": ("\N{CHECK MARK}", "checked and clean"),
}
MOST_HOSTS = 12
DIAGNOSING = ("doctor", "cluster check")


@dataclass(frozen=True)
class Row:
    report: HostReport
    anchor: str  # Made of a number, never of the host's name.
    states: dict[str, State]
    links: dict[str, str]  # The anchor that says more, by rule.


def page(run: RunReport, now: float) -> str:
    groups = finding_groups(run.hosts)
    anchors = {(one.rule, one.severity, one.is_fixed): f"finding-{at}" for at, one in enumerate(groups)}
    rows = []
    for place, report in enumerate(run.hosts):
        links: dict[str, str] = {}
        for one in report.findings:
            for rule in (one.rule, *one.explains):
                links.setdefault(rule, anchors[one.rule, one.severity, one.fix == "applied"])
        rows.append(Row(report, f"host-{place}", rule_states(report), links))
    rows.sort(key=_worst_first)
    columns, others = _columns(rows)
    style = (SHIPPED / "templates/report.css").read_text(encoding="utf-8")
    return _template().render(
        run=run,
        when=datetime.fromtimestamp(now, timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        verdicts=_verdicts(run),
        rows=rows,
        columns=columns,
        others=others,
        signs=SIGNS,
        spread=lambda names: summary.spread(names, run.hosts),
        groups=groups,
        rules=all_rules(),
        failures=cases((one.name, one.message) for one in run.hosts if one.is_bad and one.message),
        gaps=cases(
            (one.name, (reason, tuple(rules)))
            for one in run.hosts
            for reason, rules in text.unchecked_rules(one).items()
        ),
        changes=cases((one.name, change) for one in run.hosts for change in _changes(one)),
        status_of=summary.diagnosis_of
        if run.command in DIAGNOSING
        else lambda one: summary.STATUSES[one.status],
    )


def _verdicts(run: RunReport) -> list[text.Line]:
    if not run.hosts:
        return []
    return summary.of_diagnosis(run.hosts)[:1] if run.command in DIAGNOSING else [summary.of_run(run.hosts)]


def _worst_first(row: Row) -> tuple[bool, list[int]]:
    counts = Counter(row.states.values())
    return row.report.status != "failed", [-counts[state] for state in WORST_FIRST]


def _columns(rows: list[Row]) -> tuple[list[str], list[str]]:
    """The rules that get a column, worst first, and those that are clean wherever they ran."""
    counts = Counter(pair for row in rows for pair in row.states.items())
    telling = [state for state in WORST_FIRST if state not in ("unread", "clean")]
    weights = {
        rule: [-counts[rule, state] for state in telling] for rule, state in counts if state != "unread"
    }
    columns = sorted((rule for rule in weights if any(weights[rule])), key=lambda rule: (weights[rule], rule))
    return columns, sorted(weights.keys() - set(columns))


def _changes(report: HostReport) -> Iterator[tuple[str, str, tuple[text.Line, ...]]]:
    """Whether it was done, what it is, and its lines."""
    stage = "done" if report.applied else "outcome " + report.outcome if report.outcome else "planned"
    for change in report.changes:
        yield stage, text.headline(change), tuple(text.diff_lines(change))
    for restart in report.restarts:
        harm = "It stops workloads." if restart.stops_workloads else "It stops no workload."
        yield stage, f"{text.activation(restart, report.applied)}. {harm}", ()
    for one in report.disruptions:
        yield stage, f"disrupts: {one.cause}", tuple((workload, None) for workload in one.workloads)
    yield from (("note", notice, ()) for notice in report.notices)
    yield from (("owed", debt, ()) for debt in report.owed)


def _shown(value: object) -> object:
    """Every value that the template prints passes through here, and is escaped afterwards."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(words: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(words)))))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SHIPPED / "templates"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        prose=_prose,
        counted=counted,
        host_list=lambda names: host_list(names, MOST_HOSTS),
        check_lines=lambda check: text.safe(text.check_lines(check)),
    )
    return environment.get_template("report.html.j2")
