"""pyinfra facts, for `host.get_fact(...)` in your own deploys. Each needs root and changes nothing."""

import json
from typing import Any

from pyinfra.api import FactBase, Host, State
from pyinfra.connectors.util import CommandOutput, OutputLine

from gpunode.errors import GpunodeError
from gpunode.fleet.live_target import open_session, settings_of
from gpunode.fleet.plugin import internals
from gpunode.formats.terminal import printable
from gpunode.model.snapshot.export import shareable
from gpunode.plan.plan import Plan
from gpunode.report import build, verification

__all__ = ["GpuPlan", "GpuSnapshot", "Gpus"]

internals.patch_pyinfra()


class _HostSideFact(FactBase[Any]):
    abstract = True

    def value(self, plan: Plan) -> Any:
        raise NotImplementedError

    def command(self) -> str:
        return "true"  # Never run: see below.

    def check_preconditions(self, state: State, host: Host) -> None:
        """Take over the one command that pyinfra runs next.

        A fact cannot supply its own stdin, and our program is too long for a command line. This
        way the caller's `_sudo` still applies, and the fact still costs one command.
        """

        def read(arguments: dict[str, Any]) -> tuple[bool, CommandOutput]:
            try:
                plan = open_session(host, settings_of(host), arguments).plan()
                return True, CommandOutput([OutputLine("stdout", json.dumps(self.value(plan)))])
            except GpunodeError as error:
                if not (state.current_deploy_filename or host.in_deploy or state.is_executing):
                    state.failed_hosts.add(host)  # `pyinfra INVENTORY fact` would exit with 0.
                if state.print_fact_output:  # Then pyinfra takes the reason to have been shown already.
                    host.log(printable(str(error)))
                return False, CommandOutput([OutputLine("stderr", printable(str(error)))])

        internals.replace_next_command(host, read)

    def process(self, output: list[str]) -> Any:
        return json.loads(output[0])


class GpuSnapshot(_HostSideFact):
    """The masked snapshot, as `gpunode snapshot` writes it."""

    def value(self, plan: Plan) -> Any:
        return shareable(plan.host.snapshot)


class GpuPlan(_HostSideFact):
    """The host's entry in `gpunode plan --json`: status, findings, changes and restarts."""

    def value(self, plan: Plan) -> Any:
        return build.planned(plan.host.snapshot.host, plan).model_dump(mode="json")


class Gpus(_HostSideFact):
    """NVML's answer on the host: `result`, `driver_version`, `cuda_version` and `gpus`."""

    def value(self, plan: Plan) -> Any:
        return verification.checks(plan.host, containers_were_due=False)[0].model_dump(mode="json")
