"""What the status of a smoke pod says of its Node."""

import re
from collections.abc import Callable

from gpunode.cluster.workloads import gpu_check, state
from gpunode.cluster.workloads.gpu_check import GpuCheck, not_checked
from gpunode.cluster.workloads.smoke_pods import CONTAINER
from gpunode.kube.objects import Object
from gpunode.kube.pod_facts import NO_IMAGE, NOT_STARTED, has_ended, lacks_sh

_NO_HANDLER = re.compile(r"no runtime for .* is configured|failed to find runtime handler")
_TAKEN = "Requested number of devices unavailable"
# The scheduler's events, which may be stale, and those that quote an image's name.
_NOT_OF_THE_GPU = re.compile(r"^FailedScheduling: |\bpull(ing)? (and unpack )?image")


def _state(pod: Object) -> Object:
    return dict(state.statuses_of(pod).get(CONTAINER, {}).get("state", {}))


def verdict_of_output(pod: Object) -> GpuCheck | None:
    ended = _state(pod).get("terminated", {})
    if ended.get("reason") not in ("Completed", "Error"):
        return None
    if text := ended.get("message"):
        return gpu_check.of_script(text, expects_nvidia_smi=True)
    return not_checked("the pod ended with no output: " + "; ".join(state.problems(pod)))


def verdict_without_output(pod: Object) -> GpuCheck | None:
    """Return the result of a pod that cannot run the check, or None while it still may."""
    said, reason = "; ".join(state.problems(pod)), pod.get("status", {}).get("reason", "")
    waiting, ended = _state(pod).get("waiting", {}), _state(pod).get("terminated", {})
    if waiting.get("reason") in NO_IMAGE:
        return not_checked(f"the image cannot be pulled. Choose another with --image. {said}")
    if lacks_sh(said):
        return not_checked("the image has no sh. Choose another with --image")
    cannot_run = waiting.get("reason") in NOT_STARTED or ended.get("reason") in NOT_STARTED
    is_rejected = reason == "UnexpectedAdmissionError" and _TAKEN not in said
    if cannot_run or is_rejected:
        return GpuCheck(result="failed", detail=said)
    if (has_ended(pod) or ended) and reason != "DeadlineExceeded":
        return not_checked(f"the pod ended before it ran the check: {said}")
    return None


def verdict_of_scheduler(pod: Object) -> GpuCheck | None:
    conditions = pod.get("status", {}).get("conditions") or []
    if state.node_of(pod) or not any(entry.get("reason") == "Unschedulable" for entry in conditions):
        return None
    return not_checked(f"the scheduler cannot place the pod: {'; '.join(state.problems(pod))}")


def gpu_faults(warnings: list[str], is_gpu_fault: Callable[[str], bool]) -> list[str]:
    suspects = (text for text in warnings if not _NOT_OF_THE_GPU.search(text))
    return [text for text in suspects if _NO_HANDLER.search(text) or is_gpu_fault(text)]


def verdict_at_timeout(pod: Object, warnings: list[str], seconds: int) -> GpuCheck:
    if "running" in _state(pod):
        return GpuCheck(result="failed", detail=f"nvidia-smi did not answer within {seconds} s")
    silent = "the kubelet" if state.node_of(pod) else "the scheduler"
    reasons = "; ".join([*state.problems(pod), *warnings[-1:]]) or f"{silent} has reported nothing"
    return not_checked(f"the pod did not finish in {seconds} s: {reasons}")
