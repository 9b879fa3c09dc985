"""What NVML and CUDA said, on the host and in containers. What was not checked is never a pass."""

from typing import Any, Literal

from gpunode.model.cdi.claims import GPU_VENDOR, ended_meanwhile
from gpunode.model.gpu.container_evidence import is_all_in_empty_mig_mode, shortcomings
from gpunode.model.gpu.holders import workload_of
from gpunode.model.host_state import HostState
from gpunode.model.mig.instances import instances_of
from gpunode.model.snapshot.gpus import ContainerCheck, Driver, Gpu, Nvml
from gpunode.onhost.verify.labels import request_of, route_of
from gpunode.report import gpu_items, inside
from gpunode.report.model import Check, ReportedGpu, ReportedProcess

BY_CLAIM = "pods get their GPUs through DRA claims here, so run `gpunode cluster smoke` to try one"


def checks(host: HostState, containers_were_due: bool) -> list[Check]:
    if host.snapshot.inside:
        return [inside.check(host)]
    driver = host.driver
    if driver is None:
        detail = "a tree of files has no GPUs, device nodes, services or installed toolkit to look at"
        return [
            Check(where="host", result="not-checked", detail=detail),
            Check(
                where="container",
                result="not-checked",
                detail="gpunode runs no container from a tree of files",
            ),
        ]
    if host.builds_image:
        detail = "a builder has no GPU; run `gpunode verify` on a machine that boots the image"
        return [Check(where=where, result="not-checked", detail=detail) for where in ("host", "container")]
    containers = [_container(host, check, driver) for check in host.snapshot.containers]
    why_not = "a test container runs only after a change, and in `verify`"
    if containers_were_due:
        why_not = "there is no container engine to start a test container"
    if is_all_in_empty_mig_mode(driver):
        why_not = "every GPU is in MIG mode and has no instance to give to a container"
    if "docker-desktop" in host.platform.suppliers:
        why_not = "Docker Desktop runs containers in a machine of its own, which gpunode cannot reach"
    if "gke" in host.platform.suppliers and not host.devices:
        why_not = "GKE has not installed the driver"
    if host.dra.supplies_all_pods or host.platform.suppliers == ("dra",):
        why_not = BY_CLAIM
    if host.platform.kind == "unknown":
        why_not = "gpunode does not know how containers get GPUs on this platform"
    if containers_were_due and host.unread:
        why_not = host.unread[0].clause
    if host.nvml_hangs:
        why_not = "a test container would hang, because NVML hangs on the host"
    tried = (name for check in host.snapshot.containers for name in check.devices)
    if containers and host.dra.supplies_gpus and not any(name.startswith(GPU_VENDOR) for name in tried):
        containers.append(Check(where="container", result="not-checked", detail=BY_CLAIM))
    not_checked = Check(where="container", result="not-checked", detail=why_not)
    return [_host(host, driver), *(containers or [not_checked])]


def _gpu(host: HostState, gpu: Gpu) -> ReportedGpu:
    processes = [
        ReportedProcess(
            pid=process.pid,
            name=process.name,
            workload=workload_of(process, host.snapshot),
            memory_bytes=process.memory_bytes,
        )
        for process in (gpu.health.processes if gpu.health else None) or []
    ]
    instances = [instance.model_dump() for instance in instances_of(gpu)]
    return ReportedGpu.model_validate(
        {**gpu.model_dump(), "processes": processes, "mig_instances": instances}
    )


def _seen(host: HostState, nvml: Nvml) -> dict[str, Any]:
    gpus = [_gpu(host, gpu) for gpu in nvml.gpus if not gpu.error]
    return {"driver_version": nvml.driver_version, "cuda_version": nvml.cuda_version, "gpus": gpus}


def _host(host: HostState, driver: Driver) -> Check:
    nvml, count = driver.nvml, host.settings.count
    if nvml.cuda_alone:
        item = gpu_items.in_container(nvml.cuda_alone, driver)
        problems = [item.detail] if item.result == "failed" else []
        return _concluded("host", problems, detail=nvml.skipped, items=[item])
    if nvml.skipped:
        return Check(where="host", result="not-checked", detail=nvml.skipped)
    problems = [f"{what}: {error.text}" for what, error in nvml.errors()]
    if nvml.answered and (not nvml.gpus or count not in (None, len(nvml.gpus))):
        problems.append(f"found {len(nvml.gpus)} GPUs" + ("" if count is None else f", not {count}"))
    items = gpu_items.on_host(host, driver) if nvml.gpus else []
    problems = problems or [item.detail.rstrip(".") for item in items if item.result == "failed"]
    return _concluded("host", problems, detail="; ".join(problems), items=items, **_seen(host, nvml))


def _container(host: HostState, check: ContainerCheck, driver: Driver) -> Check:
    if check.skipped:
        return Check(where="container", result="not-checked", detail=check.skipped)
    if ended_meanwhile(check, host.snapshot):
        return Check(where="container", result="not-checked", detail=BY_CLAIM)
    items = [gpu_items.in_container(check.inside.nvml.cuda, driver)] if check.inside else []
    problems = shortcomings(check, driver) or [item.detail for item in items if item.result == "failed"]
    smi = "" if driver.kernel_driver == "nvgpu" else ", nvidia-smi"
    outcome = "; ".join(problems) or f"has the devices{smi} and the libraries"
    how = "; ".join(filter(None, [request_of(dict(check)), check.note]))
    detail = f"{route_of(dict(check))}: {outcome} ({how})"
    seen = _seen(host, check.inside.nvml) if check.inside else {}
    return _concluded("container", problems, detail=detail, items=items, **seen)


def _concluded(where: Literal["host", "container"], problems: list[str], **fields: Any) -> Check:
    return Check(where=where, result="failed" if problems else "passed", **fields)
