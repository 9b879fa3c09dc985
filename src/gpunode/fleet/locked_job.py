"""A transaction that comes with a drain or an uncordon, under the host's lock from first to last."""

from collections.abc import Sequence

from gpunode.errors import HostError
from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.rollout import ApplyJob, Job
from gpunode.report import build


class LockedJob(ApplyJob):
    """Otherwise a bootstrap could begin during the drain, and then have its cordon lifted by this job."""

    def run(self, control_plane: ControlPlane, fleet: Sequence[Job]) -> None:
        installer = self.session.installer
        if installer is None or not (self.plan.drains or self.plan.uncordons):
            super().run(control_plane, fleet)
            return
        try:
            with installer.holding_host():
                super().run(control_plane, fleet)
        except HostError as error:
            if self.was_begun:
                raise
            self.report = build.not_changed(self.name, self.plan, str(error))
