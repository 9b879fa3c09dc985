"""Which cluster an account's tools should reach, and the shell line that takes them there."""

import shlex
from collections.abc import Sequence

from gpunode.onhost.collect.kube_tools import HELM, K3S_KUBECTL, KUBECTL, RKE2_KUBECTL
from gpunode.rules.cluster.model.tool_targets import GPUNODE, ToolTarget
from gpunode.rules.rule import Severity


def tools_of(place: Sequence[ToolTarget]) -> list[ToolTarget]:
    """Return an account's tools, except scripts, which may go anywhere, and a gpunode given its cluster."""
    tools = (target for target in place if not (target.is_servers_own or target.is_script))
    return [target for target in tools if not (target.tool == GPUNODE and target.overrides)]


def kubectl_of(place: Sequence[ToolTarget]) -> ToolTarget | None:
    """Return the kubectl that the user most likely types."""
    named = {target.tool: target for target in tools_of(place)}
    return next((named[name] for name in (KUBECTL, K3S_KUBECTL, RKE2_KUBECTL) if name in named), None)


def intended(place: Sequence[ToolTarget]) -> ToolTarget | None:
    """Return a usable target to aim for: the machine's own cluster, or else the current context's."""
    candidates = [*(target for target in place if target.is_servers_own), *tools_of(place)]
    plain = (target for target in candidates if target.files and not target.overrides)
    usable = [
        target for target in plain if not target.is_too_old and (target.server or not target.is_readable)
    ]
    return min(usable, key=lambda target: target.is_down, default=None)


def severity_for(target: ToolTarget) -> Severity:
    """Return "error", or "warning" if the account's shell was not seen: it may have the fix already."""
    return "error" if target.knows_shell else "warning"


def names(targets: Sequence[ToolTarget]) -> str:
    """Return the tools as a subject with its verb, such as "kubectl and helm reach"."""
    *most, last = (target.tool for target in targets)
    return f"{', '.join(most)} and {last} reach" if most else f"{last} reaches"


def remedy(strays: Sequence[ToolTarget], right: ToolTarget) -> str:
    """Return advice that points `strays` at `right`. It ends with the shell line, for easy copying."""
    setting = f"KUBECONFIG={shlex.quote(':'.join(right.files))}"
    if right.under_sudo or not right.is_readable:
        why = (
            "sudo drops exported variables"
            if right.is_readable
            else f"{right.account} cannot read the kubeconfig"
        )
        # By its path, since sudo's PATH may lack it.
        helms = [stray.program for stray in strays if stray.tool == HELM]
        kubectls = [stray.program for stray in strays if stray.tool in (KUBECTL, RKE2_KUBECTL)]
        program = next(iter(helms), None) or next(iter(kubectls), GPUNODE)
        return f"Because {why}, begin each command with `sudo env {setting} {shlex.quote(program)}`."
    overrides = sorted({name for stray in strays for name in stray.overrides})
    lines = [f"unset {' '.join(overrides)}"] if overrides else []
    lines += [f"export {setting}"] if any(stray.files != right.files for stray in strays) else []
    unless = "" if right.knows_shell else ", unless it is there already"
    return (
        f"Run this line as {right.place}, and add it to that user's shell profile{unless}: "
        f"`{'; '.join(lines)}`"
    )
