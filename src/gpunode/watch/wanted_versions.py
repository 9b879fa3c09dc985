"""Puts the wanted version into the command that ends a drift, since no other run reads a watch's settings."""

import re
import shlex

from gpunode.report.model import HostReport, ReportedFinding

_COMMAND = re.compile(r"`gpunode (?:apply|bootstrap)\b")


def _spelled_out(finding: ReportedFinding) -> ReportedFinding:
    if not (drift := finding.drift):
        return finding
    value = f'"{drift.wanted}"' if drift.wanted.count(".") == 1 else drift.wanted  # Or it is a decimal.
    longer = rf"\g<0> --data {shlex.quote(f'{drift.setting}={value}')}"
    reason = finding.blocked_reason and _COMMAND.sub(longer, finding.blocked_reason)
    remedy = _COMMAND.sub(longer, finding.remedy)
    return finding.model_copy(update={"remedy": remedy, "blocked_reason": reason})


def added_to(report: HostReport) -> HostReport:
    return report.model_copy(update={"findings": list(map(_spelled_out, report.findings))})
