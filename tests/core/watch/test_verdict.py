import pytest

from gpunode.report import build
from gpunode.watch.verdict import LONGEST_MESSAGE, verdict_on
from tests.support.reports import HOSTILE, OTHER_RULE, RULE, finding, report

FAILED_CHECK = [{"where": "container", "result": "failed", "detail": "it has no GPU"}]


@pytest.mark.parametrize(
    ("given", "status", "reason", "words"),
    [
        (report("a"), "False", "NoErrorFound", "no error"),
        (report("a", finding(severity="warning")), "False", "NoErrorFound", "no error"),
        (report("a", finding()), "True", "RuntimeNotRegistered", f"[{RULE}] It has no handler."),
        (report("a", status="errors", verification=FAILED_CHECK), "True", "CheckFailed", "it has no GPU"),
        (report("a", status="skipped", message=build.NO_GPU), "False", "NoGPU", "no NVIDIA GPU"),
        (build.failed("a", "the host gave no answer"), "Unknown", "NotChecked", "gave no answer"),
    ],
)
def test_the_condition_is_true_only_for_an_error(given, status, reason, words):
    verdict = verdict_on(given)
    assert (verdict.is_faulty, verdict.reason) == (status, reason) and words in verdict.message


@pytest.mark.parametrize(
    "blind",
    [
        build.failed("a", "no answer"),
        report("a", not_checked=[{"rule": RULE, "reason": "it is dark"}]),
        report("a", finding(rule=OTHER_RULE, explains=[RULE])),
    ],
)
def test_a_finding_that_could_not_be_looked_for_has_not_gone(blind):
    assert RULE not in dict(verdict_on(blind).changes_since({RULE: "error"}))
    assert dict(verdict_on(report("a")).changes_since({RULE: "error"}))[RULE].reason == "GPUFaultGone"


def test_other_words_are_no_change_but_another_severity_is():
    verdict = verdict_on(report("a", finding("It failed 3 times.")))
    assert verdict == verdict_on(report("a", finding("It failed 4 times.")))
    assert verdict.changes_since({RULE: "error"}) == []
    assert [event.reason for _, event in verdict.changes_since({RULE: "warning"})] == ["GPUFaultFound"]


def test_what_all_may_read_is_masked_printable_and_short():
    verdict = verdict_on(report("a", finding(f"masked-0123abcd-1-secret {HOSTILE}" + "é" * 5000)))
    for text in (verdict.message, verdict.changes_since({})[0][1].message):
        assert "***" in text and "masked-" not in text
        assert text.isprintable() and len(text.encode()) <= LONGEST_MESSAGE
