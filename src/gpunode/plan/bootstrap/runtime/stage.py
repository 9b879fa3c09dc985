"""Stage 5: a container engine, on request. An existing engine is never replaced or reconfigured."""

from dataclasses import replace

from gpunode.errors import FileError
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.reads import Reads
from gpunode.model.toolkit import impact
from gpunode.plan.bootstrap import distributions
from gpunode.plan.bootstrap.actions import Install, Service
from gpunode.plan.bootstrap.runtime import k3s, packages
from gpunode.plan.bootstrap.runtime.service import MARKS, Progress
from gpunode.plan.bootstrap.stage import Blocker, Stage

READS = Reads(paths=(*MARKS, *k3s.PATHS, *packages.PATHS))


def stage(host: HostState) -> Stage:
    base, wanted = host.snapshot.system, host.settings.install_runtime
    if wanted is None:
        return Stage("runtime", "No runtime was requested. To install one, set gpu_install_runtime.")
    distribution = distributions.of(base)
    if distribution is None or base.installed is None:
        return Stage("runtime", f"gpunode cannot plan the install of {wanted} on this system.")
    installer = k3s if wanted == "k3s" else packages
    progress = Progress(host.snapshot, wanted)
    if not progress.is_unfinished and (found := installer.present(host, wanted)):
        notices, unit = installer.differences(host, wanted), host.snapshot.units.get(found)
        if unit and unit.active != "active":
            notices.append(f"{found} is {unit.active}, and this stage does not start it.")
        return Stage(
            "runtime",
            f"{wanted} is already installed ({found}), and gpunode keeps it.",
            notices=tuple(notices),
        )
    try:
        planned: Stage = installer.stage(host, distribution, progress)
    except FileError as problem:
        blocker = Blocker(str(problem), "Fix that file, or move it away.")
        return Stage("runtime", f"{wanted} cannot be installed.", blockers=(blocker,))
    # A new unit makes systemd reload, and so does each package's script.
    reloads = planned.later or any(isinstance(action, Install | Service) for action in planned.actions)
    impacts = impact.by_reload(host.snapshot) if reloads else []
    return replace(planned, disruption=" ".join(map(str, impacts)))
