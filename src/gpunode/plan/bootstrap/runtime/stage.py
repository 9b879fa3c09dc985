"""Stage 5: a container engine, on request. An existing engine is never replaced or reconfigured."""

from dataclasses import replace

from gpunode.errors import FileError
from gpunode.model import distributions
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.reads import Reads
from gpunode.model.toolkit import impact
from gpunode.plan.bootstrap.actions import Install, Manager, Service
from gpunode.plan.bootstrap.runtime import k3s, packages
from gpunode.plan.bootstrap.runtime.service import MARKS, Progress
from gpunode.plan.bootstrap.stage import Blocker, Stage

READS = Reads(paths=(*MARKS, *k3s.PATHS, *packages.PATHS))


def _kept(host: HostState, manager: Manager, name: str, found: str) -> Stage:
    summary = f"{name} is already installed ({found}), and gpunode keeps it."
    if name == "k3s":
        notices = [*k3s.differences(host, name), *k3s.vulnerabilities(host)]
    else:
        notices = [*packages.differences(host, name), *packages.vulnerabilities(host, manager, name)]
    if name == "k3s" and host.settings.image_gpus:
        notices += k3s.in_image(host.settings)
        return Stage("runtime", summary, blockers=tuple(k3s.unfit_for_image(host)), notices=tuple(notices))
    if (unit := host.snapshot.units.get(found)) and unit.active != "active":
        notices.append(f"{found} is {unit.active}, and this stage does not start it.")
    return Stage("runtime", summary, notices=tuple(notices))


def stage(host: HostState) -> Stage:
    base, wanted = host.snapshot.system, host.settings.install_runtime
    if wanted is None:
        return Stage("runtime", "No runtime was requested. To install one, set gpu_install_runtime.")
    manager = distributions.manager_of(base)
    if manager is None or base.installed is None:
        return Stage("runtime", f"gpunode cannot plan the install of {wanted} on this system.")
    installer = k3s if wanted == "k3s" else packages
    progress = Progress(host.snapshot, wanted)
    if not progress.is_unfinished and (found := installer.present(host, wanted)):
        return _kept(host, manager, wanted, found)
    try:
        planned: Stage = installer.stage(host, manager, progress)
    except FileError as problem:
        blocker = Blocker(str(problem), "Fix that file, or move it away.")
        return Stage("runtime", f"{wanted} cannot be installed.", blockers=(blocker,))
    # A new unit makes systemd reload, and so does each package's script.
    reloads = planned.later or any(isinstance(action, Install | Service) for action in planned.actions)
    impacts = impact.by_reload(host.snapshot) if reloads else []
    return replace(planned, disruption=" ".join(map(str, impacts)))
