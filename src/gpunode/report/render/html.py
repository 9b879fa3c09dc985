"""A run as one HTML page that loads nothing and runs nothing."""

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
from gpunode.report.render import change_lines, summary, text
from gpunode.report.states import WORST_FIRST, State, rule_states
from gpunode.report.wording import counted, host_list, lines_of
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
    "cured": ("+", "fixed by this run"),
    "clean": ("\N{CHECK MARK}", "checked and clean"),
}
MOST_HOSTS = 12


@dataclass(frozen=True)
class Row:
    report: HostReport
    anchor: str  # Made of a number, never of the host's name.
    states: dict[str, State]
    links: dict[str, str]  # The anchor that says more, by rule.


def page(run: RunReport, now: float) -> str:
    groups = finding_groups(run.hosts)
    keys = ((group.rule, group.severity, group.is_fixed) for group in groups)
    anchors = {key: f"finding-{index}" for index, key in enumerate(keys)}
    rows = []
    for number, report in enumerate(run.hosts):
        links: dict[str, str] = {}
        for finding in report.findings:
            for rule in (finding.rule, *finding.explains):
                links.setdefault(rule, anchors[finding.rule, finding.severity, finding.fix == "applied"])
        rows.append(Row(report, f"host-{number}", rule_states(report), links))
    rows.sort(key=_worst_first)
    columns, others = _columns(rows)
    style = (SHIPPED / "templates/report.css").read_text(encoding="utf-8")
    is_diagnosis = run.view == "diagnosis"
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
        failures=cases((host.name, host.message) for host in run.hosts if host.is_bad and host.message),
        gaps=cases(
            (host.name, (reason, tuple(rules)))
            for host in run.hosts
            for reason, rules in text.unchecked_rules(host).items()
        ),
        changes=cases((host.name, change) for host in run.hosts for change in _changes(host)),
        status_of=lambda host: summary.diagnosis_of(host) if is_diagnosis else summary.status_of(host),
    )


def _verdicts(run: RunReport) -> list[text.Line]:
    if not run.hosts:
        return []
    return [summary.of_diagnosis(run.hosts) if run.view == "diagnosis" else summary.of_run(run.hosts)]


def _worst_first(row: Row) -> tuple[bool, list[int]]:
    counts = Counter(row.states.values())
    return row.report.status != "failed", [-counts[state] for state in WORST_FIRST]


def _columns(rows: list[Row]) -> tuple[list[str], list[str]]:
    """Return the rules that get a column, worst first, and those that are clean wherever they ran."""
    counts = Counter(pair for row in rows for pair in row.states.items())
    notable = [state for state in WORST_FIRST if state not in ("unread", "clean")]
    read = [rule for rule, state in counts if state != "unread"]
    weights = {rule: [-counts[rule, state] for state in notable] for rule in read}
    columns = sorted((rule for rule in weights if any(weights[rule])), key=lambda rule: (weights[rule], rule))
    return columns, sorted(weights.keys() - set(columns))


def _changes(report: HostReport) -> Iterator[tuple[str, str, tuple[text.Line, ...]]]:
    """Yield the stage (such as done or planned), the headline and the lines of each change."""
    stage = "done" if report.applied else "outcome " + report.outcome if report.outcome else "planned"
    for change in report.changes:
        diff = text.diff_lines(lines_of(change.diff))
        yield stage, change_lines.headline(change) + _because(change.rules), tuple(diff)
    for restart in report.restarts:
        yield stage, change_lines.activation(restart, report.applied) + _because(restart.rules), ()
    for disruption in report.disruptions:
        yield stage, change_lines.impact(disruption, None), ()
    yield from (("note", notice, ()) for notice in report.notices)
    yield from (("owed", action, ()) for action in report.owed)


def _because(rules: list[str]) -> str:
    return f", for {', '.join(rules)}" if rules else ""


def _shown(value: object) -> object:
    """Make a value printable. All that the template prints passes through here, and is then escaped."""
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
