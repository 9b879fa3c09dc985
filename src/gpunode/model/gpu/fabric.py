"""Fabric Manager's service, and what it costs to start or stop it under running jobs."""

from gpunode.model.edits import Disruption, Edit, NoSafeFixError, Notice, SetLink, StartUnit
from gpunode.model.gpu import holders
from gpunode.model.gpu.devices import UNITS
from gpunode.model.snapshot.model import Snapshot, Unit
from gpunode.model.snapshot.reads import Reads

SERVICE = "nvidia-fabricmanager.service"
ENABLING_LINK = f"{UNITS}/multi-user.target.wants/{SERVICE}"
READS = Reads(paths=(("file", ENABLING_LINK),), units=(SERVICE,))


def enable(unit: Unit) -> list[Edit]:
    if unit.enabled:
        return []
    files = [path for path in unit.files if path.endswith(f"/{SERVICE}")]
    if not files:
        raise NoSafeFixError(
            f"gpunode cannot enable {SERVICE}, because its unit file has a different name. Run `systemctl "
            f"enable --now {SERVICE}`."
        )
    return [SetLink(ENABLING_LINK, files[0])]


def start(snapshot: Snapshot, unit: Unit) -> list[Edit]:
    edits = [*enable(unit), StartUnit(SERVICE)]
    if jobs := holders.jobs(snapshot):
        cause = "Fabric Manager reinitialises the NVLinks when it starts, which can end the jobs on the GPUs"
        edits.append(Disruption(SERVICE, cause, tuple(jobs)))
    return edits


def impact_of_stopping(snapshot: Snapshot, units: list[str]) -> list[Edit]:
    if SERVICE not in units:
        return []
    if jobs := holders.jobs(snapshot):
        return [Disruption(SERVICE, "Stopping Fabric Manager can end the jobs on the GPUs", tuple(jobs))]
    return [Notice("Without Fabric Manager, CUDA will fail on this host with error 802.")]
