"""Makes each suggested `gpu_allow` and `gpu_fix` the whole setting, since a new value replaces the old."""

import dataclasses
import re
from collections.abc import Iterable
from functools import partial

from gpunode.model.edits import Disruption
from gpunode.model.settings import Settings
from gpunode.model.toolkit import impact
from gpunode.plan.plan import Plan
from gpunode.rules.rule import Finding

PERMISSIONS = ("packages", "disrupt", "reboot")
_SUGGESTED = re.compile(r"\bgpu_(allow|fix)=([a-z0-9,-]*[a-z0-9])")


def suggested(setting: str, texts: Iterable[str | None]) -> list[str]:
    """Return the values that these texts suggest for `allow` or `fix`."""
    found = (match for text in texts for match in _SUGGESTED.finditer(text or "") if match[1] == setting)
    return [value for match in found for value in match[2].split(",")]


def whole(text: str, settings: Settings, allow: Iterable[str] = (), fix: Iterable[str] = ()) -> str:
    """Return the text with each suggestion extended by what is set already, and by `allow` or `fix`."""
    permissions = {*allow, *suggested("allow", [text])}
    values = {
        "allow": [*settings.allow, *(name for name in PERMISSIONS if name in permissions)],
        "fix": [*settings.fix, *fix, *suggested("fix", [text])],
    }
    return _SUGGESTED.sub(lambda match: f"gpu_{match[1]}={','.join(dict.fromkeys(values[match[1]]))}", text)


def make_whole(plan: Plan, also_allow: Iterable[str] = ()) -> None:
    """Complete the suggestions in the plan's findings, so that following one of them is enough.

    A fix that is made only on request is a decision of its own. Only those of errors join the others.
    """
    findings = [finding for part in plan.with_kind_nodes for finding in part.findings]
    allow = {*also_allow, *suggested("allow", (finding.blocked_reason for finding in findings))}
    # Packages reload systemd whenever they bring a unit.
    reload_impact = impact.by_reload(plan.host.snapshot) if "packages" in allow else []
    if any(isinstance(edit, Disruption) for edit in reload_impact):
        allow.add("disrupt")
    fix = suggested("fix", (finding.blocked_reason for finding in findings if finding.severity == "error"))
    complete = partial(whole, settings=plan.host.settings, allow=allow, fix=fix)

    def completed(finding: Finding) -> Finding:
        if finding.drift and not finding.blocked_reason:  # Its step is a run of its own, and no apply.
            return dataclasses.replace(finding, remedy=whole(finding.remedy, plan.host.settings))
        reason = finding.blocked_reason and complete(finding.blocked_reason)
        return dataclasses.replace(finding, remedy=complete(finding.remedy), blocked_reason=reason)

    for part in plan.with_kind_nodes:
        part.findings = list(map(completed, part.findings))
