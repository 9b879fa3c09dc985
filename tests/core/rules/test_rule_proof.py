"""The plugin that holds every rule to its tests."""

import json
from dataclasses import replace
from subprocess import CompletedProcess
from types import SimpleNamespace

import execnet
import pytest

from gpunode.rules.registry import all_rules, host_rules
from tests.support import rule_proof
from tests.support.kube.api_objects import node
from tests.support.kube.cluster_checks import Checked, counted
from tests.support.rule_proof import FIRED, FIX_PLANNED, FIXED, SUITE, Judge, Recorder

NAME = "toolkit-config-missing"
RULE = host_rules()[NAME]


def report_of(config, events, outcome="passed"):
    """As it comes from an xdist worker."""
    report = pytest.TestReport("a.py::b", ("a.py", 1, "b"), {}, outcome, None, "call", rule_events=events)
    wire = execnet.dumps(config.hook.pytest_report_to_serializable(config=config, report=report))
    return config.hook.pytest_report_from_serializable(config=config, data=execnet.loads(wire))


def judged(rule, *reports):
    judge, session = Judge([rule]), SimpleNamespace(exitstatus=pytest.ExitCode.OK)
    for report in reports:
        judge.pytest_runtest_logreport(report)
    judge.pytest_sessionfinish(session)
    return session.exitstatus, " ".join(judge.verdict)


@pytest.mark.parametrize(
    ("fixed", "kinds", "status", "words"),
    [
        ("no", [], 1, "fires in no test"),
        ("no", [FIRED], 0, "All 1 rules fired"),
        ("no", [FIRED, FIX_PLANNED], 1, 'says cured="no"'),
        ("on request", [FIRED, FIX_PLANNED], 1, "applied in no lab test"),
        ("yes", [FIRED, FIXED], 0, "all 1 fixes were shown"),
    ],
)
def test_a_gap_fails_the_run(pytestconfig, fixed, kinds, status, words):
    reports = [report_of(pytestconfig, [[kind, NAME]]) for kind in kinds]
    got, verdict = judged(replace(RULE, fixed=fixed), *reports)
    assert got == status and words in verdict


def test_a_clusters_rule_must_fire_too(pytestconfig):
    recorder = Recorder()
    try:
        (name,) = Checked(nodes=[node("a", 0, counted(1))]).rules
    finally:
        recorder.pytest_unconfigure()
    assert recorder.events == {(FIRED, name)}
    rule = replace(all_rules()[name], fixed="by cluster apply")
    assert judged(rule) == (1, f"FAILED {name}: it fires in no test that names it")
    assert judged(rule, report_of(pytestconfig, [[FIRED, name]]))[0] == 0


def test_a_run_with_a_skip_is_not_judged(pytestconfig):
    status, verdict = judged(RULE, report_of(pytestconfig, [], "skipped"))
    assert status == 0 and "Not judged" in verdict


@pytest.mark.parametrize(
    ("source", "is_on_lab", "kinds"),
    [
        (NAME, True, {FIRED, FIX_PLANNED, FIXED}),
        (NAME, False, {FIRED, FIX_PLANNED}),
        (f"{NAME}-not", True, set()),
    ],
)
def test_what_happened_counts_where_the_rule_is_named(tree, tmp_path, source, is_on_lab, kinds):
    (path := tmp_path / "test_it.py").write_text(f'"{source}"')
    recorder = Recorder()
    try:
        tree.program("/usr/bin/nvidia-container-runtime").apply()
    finally:
        recorder.pytest_unconfigure()
    assert {kind for kind, _ in recorder.counted(path, is_on_lab)} == kinds


@pytest.mark.parametrize(
    ("stdout", "stderr", "kinds"),
    [
        (json.dumps({"hosts": [{"findings": [{"rule": NAME, "cure": "applied"}]}]}), "", {FIRED, FIXED}),
        (json.dumps({"hosts": [{"findings": [{"rule": NAME, "cure": "planned"}]}]}), "", {FIRED}),
        ("", f"[node] fixed: {NAME}\n", {FIRED, FIXED}),
        ('{"results": {}}', f"[node] restart k3s (for {NAME})\n", set()),
    ],
)
def test_a_commands_output_is_understood(stdout, stderr, kinds):
    events = rule_proof.events_of_command(CompletedProcess([], 0, stdout, stderr))
    assert set(events) == {(kind, NAME) for kind in kinds}


@pytest.mark.parametrize(
    ("arguments", "options", "is_whole"),
    [
        (["tests"], {}, True),
        (["."], {}, True),
        (["tests/core"], {}, False),
        (["tests"], {"markexpr": "not lab"}, False),
        (["tests"], {"collectonly": True}, False),
    ],
)
def test_only_the_whole_suite_is_judged(arguments, options, is_whole):
    started = SimpleNamespace(dir=SUITE.parent)
    config = SimpleNamespace(args=arguments, getoption=options.get, invocation_params=started)
    assert rule_proof.selects_everything(config) == is_whole
