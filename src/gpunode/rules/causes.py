"""Causes before symptoms."""

import dataclasses
from collections.abc import Callable, Mapping

from gpunode.rules.rule import Finding, Rule


def without_symptoms(
    findings: list[Finding], rules: Mapping[str, Rule], share_an_engine: Callable[[Finding, Finding], bool]
) -> list[Finding]:
    """Leaves out each finding that an error of the same engine, or of the whole host, explains.

    A finding with a fix of its own stays, so that no change is made without its reason.
    """

    def direct(cause: Finding) -> list[Finding]:
        explained = rules[cause.rule].explains
        return [
            one
            for one in (findings if cause.severity == "error" else [])
            if not one.edits and one.rule != cause.rule
            if cause.rule in one.symptom_of or not {one.rule, *one.symptom_of}.isdisjoint(explained)
            if share_an_engine(cause, one)
        ]

    def symptoms(cause: Finding) -> list[Finding]:
        return [found for one in direct(cause) for found in (one, *symptoms(one))]

    hidden = [one for cause in findings for one in direct(cause)]
    return [
        dataclasses.replace(
            one, explains=tuple(dict.fromkeys([*one.explains, *(it.rule for it in symptoms(one))]))
        )
        for one in findings
        if one not in hidden
    ]
