import json
from collections import defaultdict
from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.kube.objects import Object, controller_of, name_of
from gpunode.model.engine import NVIDIA, is_nvidia
from gpunode.model.gpu import container_health
from gpunode.rules.cluster.model import pod_runtime
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.gpu_resources import asked_by
from gpunode.rules.cluster.model.index import ClusterIndex, index_of, on_gpu_nodes
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import NO_HOST, ClusterFault, NodeRule
from gpunode.rules.rule import NotCheckedError


def _default_is_proven(node: GpuNode) -> bool:
    """Return whether nvidia must be the default: a plugin with no class needs it, and has found the GPUs."""
    if not (node.plugins and node.advertised):
        return False
    return not pod_facts.class_of(node.plugin.pod["spec"]) and node.plugin.needs_toolkit


def _brings_its_own(node: GpuNode, pod: Object) -> bool:
    """Return whether the pod has its devices and libraries without the toolkit, as by its own mounts."""
    snapshot = node.host.host.snapshot if node.host else None
    if snapshot is None or snapshot.driver is None:
        return False
    containers = container_health.examined(snapshot)
    mine = [container for container in containers if container.name.startswith(name_of(pod) + "/")]
    return bool(mine) and not any(
        (container.toolkit and node.known_plugins)
        or container_health.lacking_devices(container, snapshot.driver)
        or container_health.lacks_libraries(container)
        for container in mine
    )


def _bound_for_runc(view: ClusterView) -> dict[str, list[Object]]:
    """Return, by Node, the waiting pods that would start under runc wherever they can land."""
    index, alike = index_of(view), defaultdict(list)
    for pod in index.unscheduled:
        if asked := +asked_by(pod["spec"]):
            keys = ("runtimeClassName", "nodeSelector", "affinity", "tolerations")
            alike[json.dumps([asked, *map(pod["spec"].get, keys)], sort_keys=True)].append(pod)
    bound: dict[str, list[Object]] = defaultdict(list)
    offering = frozenset(name for name, node in index.gpu_nodes.items() if node.advertised)
    for pods in alike.values():
        asked, allowed = asked_by(pods[0]["spec"]), index.placement.narrowed(pods[0]["spec"], offering)[0]
        names = []
        for node in (index.nodes[name] for name in allowed if asked <= index.nodes[name].advertised):
            if pod_runtime.gets_toolkit(index, node, pods[0]) is not False or pod_runtime.may_use_cdi(node):
                break
            names.append(node.name)
        else:
            for name in names:
                bound[name] += pods
    return bound


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    # A controller's failed pod may be of a template that has been fixed since.
    failed = [pod for pod in node.failed_gpu_pods if not controller_of(pod)]
    pods = node.gpu_pods + [pod for pod in failed if pod_facts.says(pod, pod_facts.NO_NVIDIA_SMI)]
    pods += index.view.derived(_bound_for_runc).get(node.name, [])
    suspects = [(pod, verdict) for pod in pods if not (verdict := pod_runtime.gets_toolkit(index, node, pod))]
    if not suspects or (node.settings.uses_cdi if node.known_plugins else node.has_dra_driver):
        return
    # Another maker's plugin may mount the driver's files itself, but then no Node has NVIDIA's handler.
    if not node.known_plugins and not any(map(is_nvidia, pod_runtime.handlers(node) or [NVIDIA])):
        raise NotCheckedError("the Node has neither NVIDIA's device plugin nor an NVIDIA runtime")
    found, is_unknown = defaultdict(list), False
    for pod, verdict in suspects:
        has_class = bool(pod_facts.class_of(pod["spec"]))
        if verdict is False and not _brings_its_own(node, pod):
            found[pod_runtime.why_runc(index, node, pod), has_class, "nodeName" in pod["spec"]].append(pod)
        elif verdict is None and (has_class or not _default_is_proven(node)):
            if not has_class and pod_facts.says(pod, pod_facts.NO_NVIDIA_SMI):
                why = "the pod spec names no RuntimeClass. nvidia-smi was not found in the container"
                found[why, False, True].append(pod)
            else:
                is_unknown = True
    for (why, has_class, is_placed), alike in found.items():
        if is_placed:
            said = pod_facts.subject(alike, "was granted a GPU but runs", "were granted GPUs but run")
        else:
            said = (
                pod_facts.subject(alike, "is waiting for a GPU", "are waiting for GPUs") + " and will start"
            )
        recreate = f"recreate {'the pod' if len(alike) == 1 else 'these pods'}"
        doubt = "" if node.known_plugins else " That is harmless only if the device plugin uses CDI."
        unless_cdi = "Unless the device plugin uses CDI, the pod holds a GPU that it cannot see."
        yield ClusterFault(
            f"{said} under runc, because {why}.{doubt}",
            pod_runtime.toolkit_remedy(index, node, "the pod template") + f" After that, {recreate}.",
            severity="warning" if doubt else None,
            setting_fix=None if has_class else pod_runtime.default_runtime_fix(node, recreate),
            affects=tuple(map(name_of, alike)),
            breaks=unless_cdi if doubt else None,
        )
    if is_unknown:
        raise NotCheckedError(
            "gpunode cannot tell which runtime starts one of the GPU pods" if node.host else NO_HOST
        )


RULE = NodeRule(
    id="gpu-pod-under-runc",
    severity="error",
    meaning="A pod that asks for a GPU starts under plain runc, and the device plugin does not use CDI.",
    breaks="The pod holds a GPU that it cannot see, so it fails or falls back to the CPU.",
    sign="The pod has no `runtimeClassName`, and `crictl info` on its Node shows runc as the default "
    "runtime.",
    remedy='Set `runtimeClassName: nvidia` in the pod template, or make "nvidia" the default runtime. '
    "Then recreate the pod.",
    avoid="Making the pod privileged. "
    "It then gets the device nodes of every GPU, but still none of the driver's libraries.",
    symptoms=('"nvidia-smi": executable file not found in $PATH', "Found no NVIDIA driver on your system"),
    fixed="with `gpu_default_runtime=true`",
    explains=("gpu-pod-without-devices",),
    check=on_gpu_nodes(check),
)
