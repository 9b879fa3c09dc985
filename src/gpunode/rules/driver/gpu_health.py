"""Reads NVML's health queries. An unsupported query is not a fault, and a failed query is not a pass."""

from collections.abc import Iterable

from gpunode.model.host_state import HostState
from gpunode.model.snapshot.gpus import Gpu, Health
from gpunode.rules.rule import NotCheckedError


def of(host: HostState) -> list[tuple[Gpu, Health]]:
    return [(gpu, gpu.health) for gpu in (host.driver.nvml.gpus if host.driver else []) if gpu.health]


def require_answers(host: HostState, *queries: str) -> None:
    """Raise `NotCheckedError` if a GPU does not answer, or one of the queries failed on it."""
    for gpu in host.driver.nvml.gpus if host.driver else []:
        if gpu.error:
            raise NotCheckedError(f"GPU {gpu.index} does not answer")
        if gpu.health is None:
            raise NotCheckedError(
                "NVML crashed during the health queries, or an older gpunode took the snapshot"
            )
        for query in queries:
            if error := gpu.health.errors.get(query):
                about = query.replace("_", " ")
                raise NotCheckedError(f'NVML\'s query "{about}" failed on GPU {gpu.index}: {error.text}')


def named(gpus: Iterable[Gpu]) -> str:
    indexes = [str(gpu.index) for gpu in gpus]
    return f"{'GPUs' if len(indexes) > 1 else 'GPU'} {', '.join(indexes)}"


def in_full(gpu: Gpu) -> str:
    """Return a GPU's index, address and UUID, which identify it in the machine and on a return form."""
    details = ", ".join(filter(None, [gpu.health.address if gpu.health else None, gpu.uuid]))
    return f"GPU {gpu.index} ({details})" if details else f"GPU {gpu.index}"


def reset_advice(gpu: Gpu) -> str:
    return f"Drain the node, and then reset the GPU with `nvidia-smi --gpu-reset -i {gpu.index}`."
