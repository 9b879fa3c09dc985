"""Works out how a stage would disrupt running work, and whether the user has permitted that."""

from gpunode.model import permissions
from gpunode.model.edits import Disruption
from gpunode.model.gpu import holders as gpu_holders
from gpunode.model.host_state import HostState
from gpunode.model.kubernetes import has_kubelet
from gpunode.model.toolkit import impact
from gpunode.plan import suggestions
from gpunode.plan.bootstrap.actions import Install, Reboot, RunCommand, Service
from gpunode.plan.bootstrap.stage import Stage

CONTROLLER = "gpunode never reboots the machine that it runs on. Reboot it yourself, and run again."
_A_REBOOT = Stage("reboot", "", (Reboot(""),))


def reboots(stage: Stage) -> bool:
    return any(isinstance(action, Reboot) for action in stage.actions)


def only_prepares(stage: Stage) -> bool:
    """Return whether a stage only sets up keys, lists and files, which stop no work."""
    # They may yet show that the rest cannot be done.
    return not any(isinstance(action, Install | RunCommand | Service | Reboot) for action in stage.actions)


def disruptions(host: HostState, stage: Stage) -> list[Disruption]:
    """Return a stage's disruptions. A kubelet's host counts as busy, since work can begin at any moment."""
    cause = stage.disruption or ("A reboot stops every workload on this host" if reboots(stage) else "")
    if not cause or not stage.actions:
        # Packages reload systemd whenever they bring a unit.
        reloads = any(isinstance(action, Install | Service) for action in stage.actions)
        return [edit for edit in impact.by_reload(host.snapshot) if reloads and isinstance(edit, Disruption)]
    work = gpu_holders.all_work(host.snapshot)
    return [Disruption(stage.name, cause.rstrip("."), work)] if work or has_kubelet(host.snapshot) else []


def refusal(host: HostState, stage: Stage, is_controller: bool) -> str | None:
    """Return why a stage is not permitted, with every setting that would permit it, or None."""
    if reboots(stage) and is_controller:
        return CONTROLLER
    settings = host.settings
    # A new kernel is not installed unless the reboot into it is permitted too.
    leads_to_reboot = stage.upgrades_kernel and not settings.image_gpus
    impacts = disruptions(host, _A_REBOOT if leads_to_reboot else stage)
    reasons = []
    if "reboot" not in settings.allow:
        allow = "disrupt,reboot" if impacts else "reboot"
        if reboots(stage):
            reasons.append(
                f"The host must reboot. Set gpu_allow={allow} to let gpunode reboot it, and run again."
            )
        elif leads_to_reboot:
            reasons.append(
                "The kernel must be upgraded, and the host must then reboot. To permit both, set "
                f"gpu_allow={allow}."
            )
        elif stage.name == "driver" and stage.actions and stage.disruption:
            reasons.append(
                "This driver change would make the GPUs unusable until a reboot. To permit the change and "
                f"the reboot, set gpu_allow={allow}."
            )
    if reasons:  # These reasons name the setting, so the next need not repeat it.
        settings = settings.model_copy(update={"allow": (*settings.allow, "disrupt")})
    if refused := permissions.refusal(host.snapshot, settings, impacts):
        reasons.append(refused)
    elif reasons:
        reasons += map(str, impacts)
    return " ".join(reasons) or None


def for_later_reboot(host: HostState, stages: list[Stage]) -> list[str]:
    """Return the permissions for a reboot that is foreseen, but is planned only after the driver."""
    if not (needed := suggestions.suggested("allow", (stage.later for stage in stages))):
        return []
    return [*needed, "disrupt"] if disruptions(host, _A_REBOOT) else needed
