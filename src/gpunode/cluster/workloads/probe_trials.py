"""Trials of a probe's command in one of the workload's pods, so that no patch kills a healthy container."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gpunode.cluster.workloads import gpu_check, lookups, state
from gpunode.cluster.workloads.gpu_check import Run
from gpunode.cluster.workloads.owners import Owner
from gpunode.kube.api import Api
from gpunode.kube.errors import RefusedError
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object, name_of


@dataclass
class Trial:
    """The trial of commands in one container."""

    run: Run | None
    where: str  # The pod, or why there is none.

    @cached_property
    def _nvidia_smi(self) -> tuple[int, str] | str | None:
        if self.run is None:
            return self.where
        try:
            return gpu_check.if_installed(self.run, list(gpu_check.LIST_GPUS))
        except ClusterError as error:
            return str(error)

    @property
    def blocker(self) -> str:
        """Why no command can be tried, or ""."""
        return self._nvidia_smi if isinstance(self._nvidia_smi, str) else ""

    def passes(self, argv: list[str]) -> bool:
        try:
            return self.run is not None and not self.blocker and self.run(argv)[0] == 0
        except ClusterError:
            return False

    @property
    def failure(self) -> str:
        """How `nvidia-smi -L` fails, or "" if it passes or was not tried."""
        answer = self._nvidia_smi
        if isinstance(answer, str) or (answer and answer[0] == 0):
            return ""
        return gpu_check.of_nvidia_smi(*answer).detail if answer else "nvidia-smi is not on the PATH"

    @cached_property
    def is_false_alarm(self) -> bool:
        """Whether nvidia-smi fails though the GPU is there: it is off the PATH, or needs another libc."""
        if not (self.failure and self.run):
            return False
        check = gpu_check.check_with(self.run)
        return bool(check.devices) and check.result != "failed"


Trials = Callable[[str], Trial]


def trials_in(api: Api, workload: Object) -> Trials:
    """Return a factory of Trials by container name. Only a pod with the template's image is used."""
    owner = Owner(workload, workload if workload["kind"] == "Deployment" else None)
    try:
        pods = sorted(lookups.pods_of(api, owner), key=lambda pod: not state.is_ready(pod))
    except RefusedError as refusal:
        untried = Trial(None, str(refusal))
        return lambda _: untried

    def trial(name: str) -> Trial:
        image = _image(workload["spec"]["template"], name)
        for pod in pods:
            if state.is_running(pod, name) and not state.is_being_deleted(pod) and _image(pod, name) == image:
                return Trial(gpu_check.runner(api, pod, name), name_of(pod))
        return Trial(None, "no pod runs the container with the template's image")

    return trial


def _image(pod: Object, name: str) -> str | None:
    containers = state.lasting_containers(pod["spec"])
    return next((container.get("image") for container in containers if container["name"] == name), None)
