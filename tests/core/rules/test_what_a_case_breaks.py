"""Each case of a rule says what that case breaks, and never borrows the words of a worse one."""

import ast
from pathlib import Path

import gpunode
from gpunode.rules.registry import host_rules
from tests.support.software.k3s_templates import BROKEN, COPY, OLD, V2_TEMPLATE

SEVERITY_PLACE = {"Fault": 3, "ClusterFault": 3}


def silent_cases(source):
    """Return the lines that give a fault a severity of its own and do not say what it breaks."""
    lines = []
    for call in (one for one in ast.walk(ast.parse(source)) if isinstance(one, ast.Call)):
        name, keywords = ast.unparse(call.func).rpartition(".")[2], {one.arg for one in call.keywords}
        is_positional = len(call.args) > SEVERITY_PLACE.get(name, len(call.args))
        is_a_case = name in (*SEVERITY_PLACE, "fault", "replace", "partial")
        if is_a_case and (is_positional or "severity" in keywords) and "breaks" not in keywords:
            lines.append(call.lineno)
    return lines


def test_a_case_with_a_severity_of_its_own_says_what_it_breaks():
    sources = {path: path.read_text() for path in Path(gpunode.__file__).parent.rglob("*.py")}
    about_faults = {path: text for path, text in sources.items() if "severity" in text or "Fault(" in text}
    assert [f"{path}:{line}" for path, text in about_faults.items() for line in silent_cases(text)] == []


def test_each_way_of_setting_a_severity_is_noticed():
    cases = ["Fault(a, b, c, 'advice')", "ClusterFault(a, b, severity=s)", "replace(one, severity=s)"]
    assert silent_cases("\n".join([*cases, "Fault(a, b)", "Fault(a, b, c, s, breaks=t)"])) == [1, 2, 3]


def test_a_milder_case_does_not_inherit_the_outage_of_its_rule():
    rule = host_rules()[BROKEN]
    assert [rule.breaks_at(one) for one in (None, "error", "warning", "advice")] == [rule.breaks] * 2 + [
        ""
    ] * 2


def test_a_working_full_template_foretells_no_outage(host):
    finding = host.k3s(OLD).write(V2_TEMPLATE, COPY).finding(BROKEN)
    assert finding.severity == "advice"
    assert finding.breaks.startswith("Nothing now.")
