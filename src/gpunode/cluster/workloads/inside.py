"""The GPU check of a running pod, by exec in its containers."""

from collections.abc import Callable
from functools import partial

from gpunode.cluster.workloads import gpu_check
from gpunode.cluster.workloads.gpu_check import GpuCheck
from gpunode.cluster.workloads.state import is_running
from gpunode.kube.api import Api
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object

EXEC_SECONDS = 30.0

Run = Callable[[list[str]], tuple[int, str]]


def runner(api: Api, pod: Object, container: str) -> Run:
    from gpunode.kube.exec import run_in

    return partial(run_in, api.context, pod, container, seconds=EXEC_SECONDS)


def check_pod(api: Api, pod: Object, containers: list[str]) -> list[GpuCheck]:
    checks = []
    for name in containers:
        check = gpu_check.not_checked("the container is not running")
        if is_running(pod, name):
            check = check_with(runner(api, pod, name))
        checks.append(check.model_copy(update={"container": name}))
    return checks


def check_with(run: Run) -> GpuCheck:
    """Check the GPU with the shell script, or with nvidia-smi alone if there is no shell."""
    try:
        if answer := if_installed(run, ["sh", "-c", gpu_check.SCRIPT]):
            return gpu_check.of_script(answer[1])
        # NVML lists only a GPU whose device it can open.
        if answer := if_installed(run, list(gpu_check.LIST_GPUS)):
            return gpu_check.of_nvidia_smi(*answer)
    except ClusterError as error:
        return gpu_check.not_checked(str(error))
    return gpu_check.not_checked("the container has neither sh nor nvidia-smi")


def if_installed(run: Run, argv: list[str]) -> tuple[int, str] | None:
    """Run a program, or return None if it is missing.

    containerd reports a missing program by an error; CRI-O and Docker by an exit code.
    """
    try:
        code, text = run(argv)
    except ClusterError as error:
        if _is_missing(str(error)):
            return None
        raise
    return None if code and _is_missing(text) and "gpunode: " not in text else (code, text)


def _is_missing(text: str) -> bool:
    return "executable file" in text and "not found" in text
