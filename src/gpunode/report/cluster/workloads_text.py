"""`cluster pods`, `recover` and `smoke`, as lines for a terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping

from gpunode.cluster.workloads.gpu_check import GpuCheck
from gpunode.cluster.workloads.holders import GpuPod, HeldGpu, Holder, Holders, NodeHolders
from gpunode.cluster.workloads.probes import WORKLOADS
from gpunode.report.cluster.workloads import LikelyCause, Recovery, SmokeResult
from gpunode.report.render.text import RESULT_COLOURS, Line
from gpunode.report.wording import counted

_RESULTS = {"passed": "passed", "failed": "failed", "not-checked": "could not check"}
_HAS_GPU = {True: "has its GPU", False: "LACKS ITS GPU", None: "GPU access unknown"}
_PLACES = {"host": "on the host, outside any pod", "unknown": "owner unknown"}


def _mib(amount: int | None, unknown: str = "memory unknown") -> str:
    return unknown if amount is None else f"{amount >> 20} MiB"


def _amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in amounts.items())


def _pod(pod: GpuPod, from_host: bool) -> Line:
    parts = [
        _amounts(pod.granted) or "no GPU granted",
        pod.phase + (f" ({pod.detail})" if pod.detail else ""),
    ]
    if from_host:
        parts += [_HAS_GPU[pod.has_gpu], _mib(pod.memory_bytes)]
    return f"  {pod.name}: {', '.join(parts)}", "red" if pod.has_gpu is False else None


def _process(process: Holder) -> str:
    where = _PLACES.get(process.place) or f"in {process.pod or process.container}"
    return f"    {process.name or 'a process'} (pid {process.pid}), {where}: {_mib(process.memory_bytes)}"


def _gpu(gpu: HeldGpu) -> Iterator[Line]:
    held = f"{_mib(gpu.held_bytes, 'an unknown amount')} held of {_mib(gpu.memory_bytes, 'an unknown total')}"
    yield f"  GPU {gpu.index} ({gpu.name or 'name unknown'}, {gpu.uuid or 'UUID unknown'}): {held}", None
    if gpu.processes is None:
        yield "    NVML does not list its processes", "yellow"
    yield from ((_process(process), None) for process in gpu.processes or [])
    busy = {process.pod for process in gpu.processes or []}
    if others := [name for name in gpu.pods or [] if name not in busy]:
        yield f"    {'also ' if gpu.processes else ''}accessible to {', '.join(others)}", None


def _node(node: NodeHolders) -> Iterator[Line]:
    offered = node.advertised
    if offered is None:
        yield f"[{node.name}] this Node no longer exists", "red"
    else:
        names = sorted({*offered, *node.granted})
        shares = [f"{node.granted.get(name, 0)} of {offered.get(name, 0)} {name} granted" for name in names]
        is_short = not names or bool(Counter(node.granted) - Counter(offered))
        yield f"[{node.name}] {', '.join(shares) or 'advertises no GPU'}", "yellow" if is_short else None
    yield from (_pod(pod, node.host is not None) for pod in node.pods)
    for gpu in node.gpus or []:
        yield from _gpu(gpu)
    if node.unknown:
        yield f"  gpunode could not list the Node's GPUs: {node.unknown}", "yellow"


def holders_lines(holders: Holders, unread: dict[str, str]) -> Iterator[Line]:
    for node in holders.nodes:
        yield from _node(node)
    if holders.waiting:
        yield "Waiting for a Node:", "yellow"
        yield from (_pod(pod, from_host=False) for pod in holders.waiting)
    yield from ((f"[{name}] could not be read: {why}", "red") for name, why in unread.items())
    if not holders.nodes:
        yield "No Node advertises a GPU, and no pod was granted one.", "yellow"
    if unseen := sum(node.host is None for node in holders.nodes):
        nodes = counted(unseen, "Node")
        yield f"Memory and devices are unknown on {nodes}. To see them, pass the hosts as TARGET.", None
    if lacking := [pod.name for node in holders.nodes for pod in node.pods if pod.has_gpu is False]:
        others = ", and do the same for the other pods that lack their GPU" if len(lacking) > 1 else ""
        recover = f"After you fix it, run `gpunode cluster recover {lacking[0]}`{others}."
        yield f"Run `gpunode cluster check` to find the cause. {recover}", None


def _check(subject: str, check: GpuCheck) -> Line:
    return f"{subject}: {_RESULTS[check.result]}: {check.detail}", RESULT_COLOURS[check.result]


def _causes(causes: list[LikelyCause]) -> Iterator[Line]:
    return ((f"  likely cause: {cause.rule}. {cause.meaning}", None) for cause in causes)


def proposal_lines(recovery: Recovery) -> Iterator[Line]:
    yield from (_check(f"GPU in container {check.container} now", check) for check in recovery.before)
    yield f"{recovery.action} the pod {recovery.pod}, so that {recovery.workload} creates a new one", "blue"
    yield "  This is not a rollout. It needs no spare GPU, and does not change the workload's spec.", None
    yield from ((f"note: {notice}", "yellow") for notice in recovery.notices)


def outcome_lines(recovery: Recovery) -> Iterator[Line]:
    if recovery.new_pod:
        yield f"new pod: {recovery.new_pod}, on {recovery.new_node or 'no Node yet'}", None
    yield from (_check(f"GPU in container {check.container}", check) for check in recovery.after)
    if recovery.problem:
        yield f"not ready: {recovery.problem}", "red"
    yield from _causes(recovery.causes)
    kind, _, workload = recovery.workload.partition(" ")
    if recovery.result == "passed" and f"{kind.lower()}s" in WORKLOADS:
        command = f"gpunode cluster probes {workload.replace('/', f'/{kind.lower()}/')}"
        yield f"`{command}` prints probes that restart the container if it loses its GPU again.", None
    endings = {
        "passed": "Recovered.",
        "failed": "The pod was restarted, but the new pod lacks its GPU. "
        "To find the cause, run `gpunode cluster check` with the Node's host as TARGET.",
        "not-checked": "The pod was stopped, but gpunode could not confirm that a new pod works with its "
        "GPU.",
    }
    yield endings[recovery.result], RESULT_COLOURS[recovery.result]


def smoke_lines(result: SmokeResult) -> Iterator[Line]:
    under = f" (RuntimeClass {result.runtime_class})" if result.runtime_class else ""
    yield _check(f"{result.node}{under}", result.check)
    yield from _causes(result.causes)


def smoke_summary(results: list[SmokeResult]) -> Line:
    counts = Counter(result.check.result for result in results)
    parts = [f"{count} {result.replace('-', ' ')}" for result, count in sorted(counts.items())]
    colour = "red" if counts["failed"] else "yellow" if counts["not-checked"] else "green"
    return f"{counted(len(results), 'Node')}: {', '.join(parts)}.", colour
