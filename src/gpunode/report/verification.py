"""What NVML said, on the host and in containers. What was not checked is never a pass."""

from typing import Any

from gpunode.report.model import Check, ReportedGpu
from gpunode.runtimes.container_evidence import shortcomings
from gpunode.runtimes.node import Node
from gpunode.snapshot.gpus import ContainerCheck, Driver, Nvml


def checks(node: Node, containers_were_due: bool) -> list[Check]:
    driver = node.driver
    if driver is None:
        detail = "a tree of files has no GPUs, device nodes, services or installed toolkit to look at"
        return [
            Check(where="host", result="not-checked", detail=detail),
            Check(where="container", result="not-checked", detail="nothing from a tree of files is run"),
        ]
    containers = [_container(check, driver) for check in node.snapshot.containers]
    why_not = (
        "no engine to start one with" if containers_were_due else "it runs after a change, and in `verify`"
    )
    if node.nvml_hangs:
        why_not = "it would hang, as NVML does on the host"
    return [
        _host(driver.nvml, node.settings.count),
        *(containers or [Check(where="container", result="not-checked", detail=why_not)]),
    ]


def _seen(nvml: Nvml) -> dict[str, Any]:
    gpus = [ReportedGpu.model_validate(gpu.model_dump()) for gpu in nvml.gpus if not gpu.error]
    return {"driver_version": nvml.driver_version, "cuda_version": nvml.cuda_version, "gpus": gpus}


def _host(nvml: Nvml, count: int | None) -> Check:
    if nvml.skipped:
        return Check(where="host", result="not-checked", detail=nvml.skipped)
    problems = [f"{what}: {error.text}" for what, error in nvml.errors()]
    if nvml.answered and (not nvml.gpus or count not in (None, len(nvml.gpus))):
        problems.append(f"found {len(nvml.gpus)} GPUs" + ("" if count is None else f", not {count}"))
    return Check(
        where="host", result="failed" if problems else "passed", detail="; ".join(problems), **_seen(nvml)
    )


def _container(check: ContainerCheck, driver: Driver) -> Check:
    if check.skipped:
        return Check(where="container", result="not-checked", detail=check.skipped)
    problems = shortcomings(check, driver)
    outcome = "; ".join(problems) or "has the devices, nvidia-smi and the libraries"
    detail = f"handler {check.handler} of {check.unit}: {outcome}"
    seen = _seen(check.inside.nvml) if check.inside else {}
    return Check(where="container", result="failed" if problems else "passed", detail=detail, **seen)
