"""Checks a host again as the fixes of the toolkit's file will leave it, so that one run is enough.

The toolkit's mode decides which other keys count, its root whether device nodes may be links, and all
engines share its list of runtimes.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import get_args

from gpunode.errors import BadFileError
from gpunode.formats import toml
from gpunode.model.access.toolkit_use import SKIP_MODE_DETECTION
from gpunode.model.edits import SetToml
from gpunode.model.engines.crio.programs import LOW_LEVEL_RUNTIMES
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import File
from gpunode.model.toolkit_keys import DRIVER_ROOT, MODE, NO_CGROUPS
from gpunode.onhost.encoding import to_wire
from gpunode.plan import simulate
from gpunode.plan.merge import blocked
from gpunode.rules.diagnose import diagnose
from gpunode.rules.rule import Finding, Severity

# The keys on which other rules depend.
DEPENDED_ON = {MODE, DRIVER_ROOT, LOW_LEVEL_RUNTIMES, NO_CGROUPS, SKIP_MODE_DETECTION}
MAX_PASSES = 4  # A key that is moved into its place, then the mode, then what that mode calls.


def replan_until_stable(
    host: HostState, findings: list[Finding], scope: Collection[str] | None, in_kind_node: bool
) -> list[Finding]:
    """Return the findings, with those that would appear once the toolkit's file is fixed."""
    present = fresh = findings
    for _ in range(MAX_PASSES):
        causes = _with_dependents(host, fresh)
        if not causes or (then := _afterwards(host, findings)) is None:
            break
        later = diagnose(then, scope, in_kind_node).findings
        known = {finding.rule for finding in findings if finding.severity == "error"}
        known.update(name for finding in findings for name in finding.explains)
        errors = (finding for finding in later if finding.severity == "error")
        unfixed = [error for error in errors if not error.edits and error.rule not in known]
        if unfixed and all(finding.severity != "error" for finding in causes):
            reason = (
                f"gpunode does not make this fix, because it would cause the error {unfixed[0].rule}. "
                f"{unfixed[0].evidence} To prevent that error first: "
                f"{unfixed[0].blocked_reason or unfixed[0].remedy}"
            )
            findings = [blocked(finding, reason) if finding in causes else finding for finding in findings]
            break
        findings, fresh = _merged(host, findings, later, causes)
    if all(finding.severity != "error" for finding in _with_dependents(host, present)):
        findings = _without_foreseen_errors(findings, present)
    return sorted(_agreeing(host, findings), key=lambda finding: get_args(Severity).index(finding.severity))


def _with_dependents(host: HostState, findings: list[Finding]) -> list[Finding]:
    """Return the findings whose fixes set a key on which other rules depend."""
    return [
        finding
        for finding in findings
        if any(DEPENDED_ON & set(edit.values) for edit in _toolkit_edits(host, finding))
    ]


def _without_foreseen_errors(findings: list[Finding], present: list[Finding]) -> list[Finding]:
    """Turn into warnings the errors that only a warning's fix would cause, and that the same run fixes."""
    failing = {finding.rule for finding in present if finding.severity == "error"}
    return [
        replace(
            finding,
            severity="warning",
            breaks="Nothing fails. Another fix would cause this error, and the same run corrects it.",
        )
        if finding.severity == "error" and finding.edits and finding.rule not in failing
        else finding
        for finding in findings
    ]


def _toolkit_edits(host: HostState, finding: Finding) -> list[SetToml]:
    """Return the finding's edits of a toolkit's file."""
    paths = {toolkit.config_path for toolkit in host.toolkits}
    return [edit for edit in finding.edits if isinstance(edit, SetToml) and edit.path in paths]


def _afterwards(host: HostState, findings: list[Finding]) -> HostState | None:
    """Return the host with the toolkit's files fixed, or None if an edit fails, as the plan will report."""
    texts: dict[str, str | None] = {}
    try:
        for edit in (edit for finding in findings for edit in _toolkit_edits(host, finding)):
            texts[edit.path] = edit.apply(texts.get(edit.path, host.snapshot.text(edit.path)))
    except BadFileError:
        return None
    files = {path: File(content=to_wire(text or ""), is_as_read=False) for path, text in texts.items()}
    return HostState(simulate.simulate_files(host, files).snapshot, host.settings)


def _merged(
    host: HostState, findings: list[Finding], later: list[Finding], causes: list[Finding]
) -> tuple[list[Finding], list[Finding]]:
    """Return all findings, and the new ones. Of other files' fixes, those that suit the new text stay."""
    wanted = [finding.edits for finding in later]
    kept = [
        finding
        for finding in findings
        if not finding.edits or _toolkit_edits(host, finding) or finding.edits in wanted
    ]
    planned = [finding.edits for finding in kept]
    known = {name for finding in kept for name in (finding.rule, *finding.explains)}
    said = {(finding.rule, finding.evidence) for finding in findings}
    fresh = [
        finding if (finding.rule, finding.evidence) in said else _foreseen(finding, causes)
        for finding in later
        if (finding.edits not in planned if finding.edits else finding.rule not in known)
    ]
    # A rule that says the same again has lost its edit to another's.
    repeated = {(finding.rule, finding.evidence) for finding in fresh}
    return [finding for finding in kept if (finding.rule, finding.evidence) not in repeated] + fresh, fresh


def _foreseen(finding: Finding, causes: list[Finding]) -> Finding:
    """Return the finding, marked as being about a file that is not written yet."""
    names = dict.fromkeys(cause.rule for cause in causes if cause.rule != finding.rule) or [finding.rule]
    return replace(finding, evidence=f"Once {' and '.join(names)} is fixed: {finding.evidence}")


def _agreeing(host: HostState, findings: list[Finding]) -> list[Finding]:
    """Give each key its last value in every edit, since the report's order is by severity."""
    last: dict[tuple[str, toml.Key], object] = {
        (edit.path, key): value
        for finding in findings
        for edit in _toolkit_edits(host, finding)
        for key, value in edit.values.items()
    }

    def agreed(finding: Finding) -> Finding:
        own = _toolkit_edits(host, finding)
        edits = (
            replace(edit, values={key: last[edit.path, key] for key in edit.values})
            if isinstance(edit, SetToml) and edit in own
            else edit
            for edit in finding.edits
        )
        return replace(finding, edits=tuple(edits))

    return [agreed(finding) for finding in findings]
