"""Makes each suggested `gpu_allow` and `gpu_fix` the whole setting, since a new value replaces the old."""

import dataclasses
import re
from collections.abc import Iterable

from gpunode.model.edits import Disruption
from gpunode.model.settings import Settings
from gpunode.model.toolkit import impact
from gpunode.plan.plan import Plan
from gpunode.rules.rule import Finding

PERMISSIONS = ("packages", "disrupt", "reboot")
_SUGGESTED = re.compile(r"\bgpu_(allow|fix)=([a-z0-9,-]*[a-z0-9])")


def suggested(setting: str, texts: Iterable[str | None]) -> list[str]:
    """The values that these texts suggest for `allow` or `fix`."""
    found = (one for text in texts for one in _SUGGESTED.finditer(text or "") if one[1] == setting)
    return [value for one in found for value in one[2].split(",")]


def whole(text: str, settings: Settings, allow: Iterable[str] = (), fix: Iterable[str] = ()) -> str:
    """Each suggestion in `text` then has what is set already, its own values, and `allow` or `fix`."""
    permissions = {*allow, *suggested("allow", [text])}
    values = {
        "allow": [*settings.allow, *(one for one in PERMISSIONS if one in permissions)],
        "fix": [*settings.fix, *fix, *suggested("fix", [text])],
    }
    return _SUGGESTED.sub(lambda one: f"gpu_{one[1]}={','.join(dict.fromkeys(values[one[1]]))}", text)


def make_whole(plan: Plan, also_allow: Iterable[str] = ()) -> None:
    """A fix that is made only on request is a decision of its own. Only those of errors join the others."""
    plans = [plan, *plan.kind_nodes.values()]
    findings = [finding for one in plans for finding in one.findings]
    allow = {*also_allow, *suggested("allow", (one.blocked_reason for one in findings))}
    # Packages reload systemd whenever they bring a unit.
    if "packages" in allow and any(
        isinstance(one, Disruption) for one in impact.by_reload(plan.host.snapshot)
    ):
        allow.add("disrupt")
    fix = suggested("fix", (one.blocked_reason for one in findings if one.severity == "error"))
    settings = plan.host.settings

    def mended(finding: Finding) -> Finding:
        remedy = whole(finding.remedy, settings, allow, fix)
        blocked_reason = finding.blocked_reason and whole(finding.blocked_reason, settings, allow, fix)
        return dataclasses.replace(finding, remedy=remedy, blocked_reason=blocked_reason)

    for one in plans:
        one.findings = list(map(mended, one.findings))
