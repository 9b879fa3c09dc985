"""Which cluster an account's tools should reach, and the shell line that takes them there."""

import shlex
from collections.abc import Sequence

from gpunode.onhost.collect.kube_tools import HELM, K3S_KUBECTL, KUBECTL, RKE2_KUBECTL
from gpunode.rules.cluster.model.tool_targets import GPUNODE, ToolTarget
from gpunode.rules.rule import Severity

OVERWRITING = (
    "Copying k3s.yaml over ~/.kube/config loses the other cluster's credentials, "
    "and making it readable by all makes every user the cluster's admin."
)


def tools_of(place: Sequence[ToolTarget]) -> list[ToolTarget]:
    """Without those that may reach anything, and gpunode where it was told its cluster."""
    return [
        one
        for one in place
        if not (one.is_servers_own or one.is_script or (one.tool == GPUNODE and one.overrides))
    ]


def kubectl_of(place: Sequence[ToolTarget]) -> ToolTarget | None:
    """The one that the user most likely types."""
    named = {one.tool: one for one in tools_of(place)}
    return next((named[name] for name in (KUBECTL, K3S_KUBECTL, RKE2_KUBECTL) if name in named), None)


def intended(place: Sequence[ToolTarget]) -> ToolTarget | None:
    """The machine's own cluster, or else that of its kubeconfig's current context. Never a useless one."""
    candidates = [*(one for one in place if one.is_servers_own), *tools_of(place)]
    usable = [
        one
        for one in candidates
        if one.files and not one.overrides and not one.is_too_old and (one.server or not one.is_readable)
    ]
    return min(usable, key=lambda one: one.is_down, default=None)


def severity_for(sight: ToolTarget) -> Severity:
    """A shell that was not seen may have the fix already."""
    return "error" if sight.knows_shell else "warning"


def names(sights: Sequence[ToolTarget]) -> str:
    *most, last = (one.tool for one in sights)
    return f"{', '.join(most)} and {last} reach" if most else f"{last} reaches"


def remedy(strays: Sequence[ToolTarget], right: ToolTarget) -> str:
    """It ends with the line, so that the line can be copied."""
    setting = f"KUBECONFIG={shlex.quote(':'.join(right.files))}"
    if right.under_sudo or not right.is_readable:
        why = "sudo drops what you export" if right.is_readable else f"{right.account} cannot read that file"
        # By its path, since sudo's PATH may lack it.
        program = next((one.program for one in strays if one.tool == HELM), None) or next(
            (one.program for one in strays if one.tool in (KUBECTL, RKE2_KUBECTL)), GPUNODE
        )
        return f"As {why}, begin each command like this: sudo env {setting} {shlex.quote(program)}"
    overrides = sorted({name for one in strays for name in one.overrides})
    lines = [f"unset {' '.join(overrides)}"] if overrides else []
    lines += [f"export {setting}"] if any(one.files != right.files for one in strays) else []
    unless = "" if right.knows_shell else ", unless it has that already"
    return f"In the shell of {right.place}, and in its profile{unless}: {'; '.join(lines)}"
