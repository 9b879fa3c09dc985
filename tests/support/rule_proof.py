"""A pytest plugin that fails a run of the whole suite if a rule never fired, or its fix was never shown.

It records what the product did in each test that passed. A rule counts only in a test whose file names it,
since most runs also find and fix things that their test does not look at.
"""

import json
import re
from collections import defaultdict
from functools import cache, wraps
from pathlib import Path

import pytest

from gpunode.fleet import session as workflow
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule
from gpunode.rules.registry import all_rules, cluster_rules
from tests.support import nodes

FIRED, FIX_PLANNED, FIXED = "fired", "fix planned", "fixed"
SUITE = Path(__file__).parents[1]
NARROWING_OPTIONS = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise")
LISTING_OPTIONS = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")


def events_of_diagnosis(diagnosis):
    for finding in diagnosis.findings:
        yield FIRED, finding.rule
        if finding.edits:
            yield FIX_PLANNED, finding.rule


def events_of_report(report):
    for finding in report["findings"]:
        yield FIRED, finding["rule"]
        if finding["cure"] == "applied":
            yield FIXED, finding["rule"]


def events_of_command(done):
    """`gpunode --json` prints a document; without that flag, and under pyinfra, each fix has a line."""
    for rule in re.findall(r"\bfixed: ([a-z0-9-]+)", done.stdout + done.stderr):
        yield from ((FIRED, rule), (FIXED, rule))
    try:
        yield from [event for host in json.loads(done.stdout)["hosts"] for event in events_of_report(host)]
    except (ValueError, LookupError, TypeError):
        return


@cache
def words_in(path):
    return set(re.findall(r"[a-z0-9-]+", path.read_text()))


class Recorder:
    """Runs beside the tests. What it sees travels in their reports, which xdist brings to the `Judge`."""

    def __init__(self):
        self.events = set()
        self.patches = pytest.MonkeyPatch()
        self._watch(workflow, "diagnose", events_of_diagnosis)
        self._watch(workflow.Session, "apply", lambda report: events_of_report(report.model_dump()))
        self._watch(nodes, "run", events_of_command)
        for rule in cluster_rules().values():
            self._watch_cluster_rule(rule)

    def _watch_cluster_rule(self, rule):
        """At its own check, since `diagnose` is not the only caller."""
        check = rule.check

        def watched(view):
            for outcome in check(view):
                if isinstance(outcome, ClusterFault):
                    self.events.add((FIRED, rule.id))
                yield outcome

        self.patches.setitem(vars(rule), "check", watched)  # The rule is frozen.

    def _watch(self, owner, name, events_of):
        original = getattr(owner, name)

        @wraps(original)
        def watched(*arguments, **options):
            result = original(*arguments, **options)
            self.events.update(events_of(result))
            return result

        self.patches.setattr(owner, name, watched)

    def counted(self, test_file, is_on_lab):
        named = (event for event in self.events if event[1] in words_in(test_file))
        return [[kind, rule] for kind, rule in named if kind != FIXED or is_on_lab]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self):
        self.events.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        # The proof must hold without the tests that a run may leave out.
        if call.when == "call" and not any(map(item.get_closest_marker, ("extended", "real_files"))):
            report.rule_events = self.counted(item.path, item.get_closest_marker("lab") is not None)
        return report

    def pytest_unconfigure(self):
        self.patches.undo()


def has_fix(rule):
    """A cluster's findings carry no edits."""
    return rule.fixed != "no" and not isinstance(rule, ClusterRule)


def gaps(rules, seen):
    for rule in rules:
        if rule.id not in seen[FIRED]:
            yield f"{rule.id}: it fires in no test that names it"
        if rule.fixed == "no" and rule.id in seen[FIX_PLANNED] | seen[FIXED]:
            yield f'{rule.id}: it has a fix, but says cured="no"'
        if has_fix(rule) and rule.id not in seen[FIXED]:
            yield f"{rule.id}: its fix is applied in no lab test that names it"


def selects_everything(config):
    if any(config.getoption(name, None) for name in (*NARROWING_OPTIONS, *LISTING_OPTIONS)):
        return False
    return any(SUITE.is_relative_to((config.invocation_params.dir / one).resolve()) for one in config.args)


class Judge:
    """Runs once, where the reports of all tests arrive."""

    def __init__(self, rules):
        self.rules = rules
        self.seen = defaultdict(set)
        self.all_passed = True
        self.verdict = []

    def pytest_collectreport(self, report):
        self.all_passed &= report.passed

    def pytest_runtest_logreport(self, report):
        self.all_passed &= report.passed
        for kind, rule in getattr(report, "rule_events", []):
            self.seen[kind].add(rule)

    def pytest_sessionfinish(self, session):
        if not self.all_passed or session.exitstatus != pytest.ExitCode.OK:
            self.verdict = ["Not judged, since not every test ran and passed."]
        elif found := list(gaps(self.rules, self.seen)):
            self.verdict = [f"FAILED {gap}" for gap in found]
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        else:
            fixes = sum(map(has_fix, self.rules))
            self.verdict = [f"All {len(self.rules)} rules fired, and all {fixes} fixes were shown."]

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("proof of the rules")
        for line in self.verdict:
            terminalreporter.line(line, red=line.startswith("FAILED"))


def install(config):
    config.pluginmanager.register(Recorder())
    asked, rules = config.getoption("--prove"), all_rules()
    if unknown := [name for name in asked if name not in rules]:
        raise pytest.UsageError(f"--prove: no rule has the id {unknown[0]}")
    is_worker = hasattr(config, "workerinput")
    if not is_worker and (asked or selects_everything(config)):
        config.pluginmanager.register(Judge([rules[name] for name in asked or rules]))
