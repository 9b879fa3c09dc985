"""The GPU check inside a pod: its script, what the output means, and its run by exec."""

import re
from collections.abc import Callable
from functools import partial
from typing import Literal

from pydantic import BaseModel

from gpunode.cluster.workloads.state import is_running
from gpunode.kube.api import Api
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object

Result = Literal["passed", "failed", "not-checked"]
Run = Callable[[list[str]], tuple[int, str]]

EXEC_SECONDS = 30.0
LIST_GPUS = ("nvidia-smi", "-L")
# Shell built-ins alone. Some device plugins mount the driver at /usr/local/nvidia and leave the paths alone.
# WSL and Jetson have device nodes of their own.
SCRIPT = """\
if [ -x /usr/local/nvidia/bin/nvidia-smi ]; then
  export PATH="$PATH:/usr/local/nvidia/bin"
  export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"
fi
if command -v nvidia-smi >/dev/null; then nvidia-smi -L 2>&1; code=$?; else code=absent; fi
for node in /dev/nvidia[0-9]* /dev/dxg /dev/nvhost-gpu; do
  if [ -c "$node" ]; then echo "gpunode: device $node"; fi
done
echo "gpunode: nvidia-smi $code"
[ "$code" = 0 ]
"""
NO_NVIDIA_SMI = '"nvidia-smi": executable file not found in $PATH'

_GPU_LINE = re.compile(r"GPU \d+: .*\(UUID: .*\)")
_CANNOT_RUN = ("126", "127")


class GpuCheck(BaseModel):
    result: Result
    detail: str
    container: str | None = None
    devices: list[str] | None = None  # None if they could not be listed.
    gpus: list[str] | None = None  # As nvidia-smi lists them.


def not_checked(why: str) -> GpuCheck:
    return GpuCheck(result="not-checked", detail=why)


def of_nvidia_smi(code: int, text: str) -> GpuCheck:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    gpus = list(filter(_GPU_LINE.fullmatch, lines))
    if code == 0 and gpus and "Unable to determine" not in text:
        return GpuCheck(result="passed", detail="; ".join(gpus), gpus=gpus)
    said = " ".join(line for line in lines if line not in gpus)[:400] or "it lists no GPU"
    return GpuCheck(result="failed", detail=f"nvidia-smi exited with status {code}: {said}", gpus=gpus)


def of_script(text: str, expects_nvidia_smi: bool = False) -> GpuCheck:
    """Interpret the output of SCRIPT. A user's pod may have been set up without nvidia-smi on purpose."""
    ending = re.search(r"^gpunode: nvidia-smi (\d+|absent)$", text, re.MULTILINE)
    if not ending:
        return not_checked(f"the check did not finish: {' '.join(text.split())[:400] or 'it gave no output'}")
    devices = re.findall(r"^gpunode: device (\S+)$", text, re.MULTILINE)
    code, said = ending[1], re.sub(r"^gpunode: .*$", "", text, flags=re.MULTILINE)
    if code == "absent":
        check = GpuCheck(result="failed" if expects_nvidia_smi else "not-checked", detail=NO_NVIDIA_SMI)
    elif code in _CANNOT_RUN:
        check = not_checked(f"this image cannot run nvidia-smi, which needs glibc: {said.strip()[:400]}")
    else:
        check = of_nvidia_smi(int(code), said)
    if not devices:
        more = "" if check.result == "passed" else f", and {check.detail}"
        check.result, check.detail = "failed", f"the container has no /dev/nvidiaN{more}"
    else:
        check.detail = f"the container has {', '.join(devices)}; {check.detail}"
    check.devices = devices
    return check


def runner(api: Api, pod: Object, container: str, seconds: float = EXEC_SECONDS) -> Run:
    from gpunode.kube.exec import run_in

    return partial(run_in, api, pod, container, seconds=seconds)


def check_pod(api: Api, pod: Object, containers: list[str]) -> list[GpuCheck]:
    checks = []
    for name in containers:
        check = not_checked("the container is not running")
        if is_running(pod, name):
            check = check_with(runner(api, pod, name))
        checks.append(check.model_copy(update={"container": name}))
    return checks


def check_with(run: Run) -> GpuCheck:
    """Check the GPU with the shell script, or with nvidia-smi alone if there is no shell."""
    try:
        if answer := if_installed(run, ["sh", "-c", SCRIPT]):
            return of_script(answer[1])
        # NVML lists only a GPU whose device it can open.
        if answer := if_installed(run, list(LIST_GPUS)):
            return of_nvidia_smi(*answer)
    except ClusterError as error:
        return not_checked(str(error))
    return not_checked("the container has neither sh nor nvidia-smi")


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
