"""Judges a host again as the fixes of the toolkit's file will leave it, so that one run is enough.

Its mode decides which other keys count, its root whether device nodes may be links, and all
engines share its list of runtimes.
"""

import dataclasses
from collections.abc import Collection
from typing import get_args

from gpunode.errors import BadFileError
from gpunode.formats import toml
from gpunode.model.access.toolkit_use import SKIP_MODE_DETECTION
from gpunode.model.edits import SetToml
from gpunode.model.engines.crio.programs import LOW_LEVEL_RUNTIMES
from gpunode.model.node import HostState
from gpunode.model.snapshot.model import File, to_wire
from gpunode.model.toolkit_keys import DRIVER_ROOT, MODE, NO_CGROUPS
from gpunode.plan import simulate
from gpunode.rules.diagnose import diagnose
from gpunode.rules.rule import Finding, Severity

# The keys by which other rules judge.
PIVOTS = {MODE, DRIVER_ROOT, LOW_LEVEL_RUNTIMES, NO_CGROUPS, SKIP_MODE_DETECTION}
MAX_LOOKS = 4  # A key that is moved into its place, then the mode, then what that mode calls.


def replan_until_stable(
    host: HostState, findings: list[Finding], scope: Collection[str] | None, in_kind_node: bool
) -> list[Finding]:
    present = fresh = findings
    for _ in range(MAX_LOOKS):
        causes = _pivotal(host, fresh)
        if not causes or (then := _afterwards(host, findings)) is None:
            break
        later = diagnose(then, scope, in_kind_node).findings
        known = {one.rule for one in findings if one.severity == "error"}
        known.update(name for one in findings for name in one.explains)
        harm = [one for one in later if one.severity == "error" and not one.edits and one.rule not in known]
        if harm and all(one.severity != "error" for one in causes):
            reason = f"It would bring about {harm[0].rule}: {harm[0].evidence}"
            findings = [
                dataclasses.replace(one, edits=(), blocked_reason=reason) if one in causes else one
                for one in findings
            ]
            break
        findings, fresh = _merged(host, findings, later, causes)
    if all(one.severity != "error" for one in _pivotal(host, present)):
        findings = _without_foreseen_errors(findings, present)
    return sorted(_agreeing(host, findings), key=lambda finding: get_args(Severity).index(finding.severity))


def _pivotal(host: HostState, findings: list[Finding]) -> list[Finding]:
    return [one for one in findings if any(PIVOTS & set(edit.values) for edit in _edits(host, one))]


def _without_foreseen_errors(findings: list[Finding], present: list[Finding]) -> list[Finding]:
    """What only a warning's fix would break, and the same run fixes, is no error of this host."""
    failing = {one.rule for one in present if one.severity == "error"}
    return [
        dataclasses.replace(
            one, severity="warning", breaks="Nothing: the run that would cause it also fixes it."
        )
        if one.severity == "error" and one.edits and one.rule not in failing
        else one
        for one in findings
    ]


def _edits(host: HostState, finding: Finding) -> list[SetToml]:
    """Those of a toolkit's file."""
    paths = {toolkit.config_path for toolkit in host.toolkits}
    return [edit for edit in finding.edits if isinstance(edit, SetToml) and edit.path in paths]


def _afterwards(host: HostState, findings: list[Finding]) -> HostState | None:
    """None if an edit fails, which the plan will report."""
    texts: dict[str, str | None] = {}
    try:
        for edit in (edit for one in findings for edit in _edits(host, one)):
            texts[edit.path] = edit.apply(texts.get(edit.path, host.snapshot.text(edit.path)))
    except BadFileError:
        return None
    files = {path: File(content=to_wire(text or ""), is_as_read=False) for path, text in texts.items()}
    return HostState(simulate.simulate_files(host, files).snapshot, host.settings)


def _merged(
    host: HostState, findings: list[Finding], later: list[Finding], causes: list[Finding]
) -> tuple[list[Finding], list[Finding]]:
    """All findings, and the new ones. Fixes outside the toolkit's file are those that suit its new text."""
    wanted = [one.edits for one in later]
    kept = [one for one in findings if not one.edits or _edits(host, one) or one.edits in wanted]
    planned, known = [one.edits for one in kept], {name for one in kept for name in (one.rule, *one.explains)}
    said = {(one.rule, one.evidence) for one in findings}
    fresh = [
        one if (one.rule, one.evidence) in said else _foreseen(one, causes)
        for one in later
        if (one.edits not in planned if one.edits else one.rule not in known)
    ]
    # A rule that says the same again has lost its edit to another's.
    repeated = {(one.rule, one.evidence) for one in fresh}
    return [one for one in kept if (one.rule, one.evidence) not in repeated] + fresh, fresh


def _foreseen(finding: Finding, causes: list[Finding]) -> Finding:
    """Its evidence is of a file that is not written yet."""
    names = dict.fromkeys(one.rule for one in causes if one.rule != finding.rule) or [finding.rule]
    return dataclasses.replace(finding, evidence=f"Once {' and '.join(names)} is fixed: {finding.evidence}")


def _agreeing(host: HostState, findings: list[Finding]) -> list[Finding]:
    """Gives each key its last value in every edit, since the report's order is by severity."""
    last: dict[tuple[str, toml.Key], object] = {
        (edit.path, key): value
        for one in findings
        for edit in _edits(host, one)
        for key, value in edit.values.items()
    }

    def agreed(finding: Finding) -> Finding:
        own = _edits(host, finding)
        edits = (
            dataclasses.replace(edit, values={key: last[edit.path, key] for key in edit.values})
            if isinstance(edit, SetToml) and edit in own
            else edit
            for edit in finding.edits
        )
        return dataclasses.replace(finding, edits=tuple(edits))

    return [agreed(one) for one in findings]
