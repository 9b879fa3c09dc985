"""Hides the findings that are only symptoms of another finding."""

import dataclasses
from collections.abc import Callable, Mapping

from gpunode.rules.rule import Finding, Rule


def without_symptoms(
    findings: list[Finding], rules: Mapping[str, Rule], share_an_engine: Callable[[Finding, Finding], bool]
) -> list[Finding]:
    """Drop each finding that an error of the same engine, or of the whole host, explains.

    A finding with a fix of its own stays, so that no change is made without its reason.
    """

    def direct_symptoms(cause: Finding) -> list[Finding]:
        explained = rules[cause.rule].explains
        return [
            finding
            for finding in (findings if cause.severity == "error" else [])
            if not finding.edits and finding.rule != cause.rule
            if cause.rule in finding.symptom_of
            or not {finding.rule, *finding.symptom_of}.isdisjoint(explained)
            if share_an_engine(cause, finding)
        ]

    def symptoms(cause: Finding) -> list[Finding]:
        return [found for symptom in direct_symptoms(cause) for found in (symptom, *symptoms(symptom))]

    def with_explains(cause: Finding) -> Finding:
        explains = dict.fromkeys([*cause.explains, *(symptom.rule for symptom in symptoms(cause))])
        return dataclasses.replace(cause, explains=tuple(explains))

    hidden = [symptom for cause in findings for symptom in direct_symptoms(cause)]
    return [with_explains(finding) for finding in findings if finding not in hidden]
