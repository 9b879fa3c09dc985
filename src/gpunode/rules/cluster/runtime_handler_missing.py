import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gpunode.kube import pod_facts
from gpunode.kube.errors import RefusedError
from gpunode.kube.objects import Object, controller_of, name_of
from gpunode.model.engine import NVIDIA, is_nvidia
from gpunode.rules.cluster.model import gpu_workloads, pod_runtime
from gpunode.rules.cluster.model.gpu_node import NO_HOST, GpuNode
from gpunode.rules.cluster.model.gpu_resources import asked_by, plugin_container
from gpunode.rules.cluster.model.index import ClusterIndex, index_of, on_nodes
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule, Outcome
from gpunode.rules.rule import NotCheckedError

_REFUSAL = re.compile(r'no runtime for "[^"]+" is configured|failed to find runtime handler|RuntimeHandler "')


def _refused_pods(view: ClusterView) -> set[tuple[str, str]]:
    """By name and UID. A sandbox that cannot be made leaves an event, and nothing in the pod's status."""
    events = view.listed("events", "reason=FailedCreatePodSandBox")
    pods = (one["involvedObject"] for one in events if _REFUSAL.search(one.get("message", "")))
    return {(f"{one.get('namespace')}/{one.get('name')}", one.get("uid", "")) for one in pods}


def _users(survey: ClusterIndex, node: GpuNode) -> dict[str, list[Object]]:
    """By class. A DaemonSet such as the plugin's also lands on Nodes that have no use for it."""
    users = defaultdict(list)
    due: list[Object] = []
    if not node.plugins and node.name in survey.gpu_nodes:
        with suppress(RefusedError):
            due = [one.pod for one in node.known_plugins]
    for pod in [*node.pods, *due]:
        name = pod_facts.class_of(pod["spec"])
        is_stray = node.name not in survey.gpu_nodes and (controller_of(pod) or {}).get("kind") == "DaemonSet"
        if (
            name
            and not is_stray
            and gpu_workloads.is_nvidias(pod["spec"])
            and name in survey.handlers_by_class
        ):
            users[name].append(pod)
    return users


def _reach_of_classes(view: ClusterView) -> dict[str, set[str]]:
    """The GPU Nodes on which a pod like one of those that name each class may land."""
    survey, seen = index_of(view), set()
    reach: dict[str, set[str]] = defaultdict(set)
    offering = frozenset(name for name, node in survey.gpu_nodes.items() if node.advertised)
    for pod in [*survey.unscheduled, *(pod for node in survey.gpu_nodes.values() for pod in node.gpu_pods)]:
        if (name := pod_facts.class_of(pod["spec"])) and asked_by(pod["spec"]):
            wishes = {key: pod["spec"].get(key) for key in ("nodeSelector", "affinity", "tolerations")}
            if (key := (name, json.dumps(wishes))) not in seen:
                seen.add(key)
                reach[name] |= survey.placement.narrowed(wishes, offering)[0]
    return reach


def _usual_classes(view: ClusterView) -> dict[str, frozenset[str]]:
    """With the GPU Nodes that each allows. k3s and the Operator make others, which no Node need serve."""
    survey = index_of(view)
    nodes = frozenset(
        name
        for name, node in survey.gpu_nodes.items()
        if node.wants_plugin and not pod_runtime.may_use_cdi(node)
    )
    return {
        name_of(one): survey.placement.selected((one.get("scheduling") or {}).get("nodeSelector"), nodes)[0]
        for one in view.listed("runtimeclasses")
        if NVIDIA in (name_of(one), one["handler"])
    }


def _remedy(node: GpuNode, handler: str) -> str:
    if causes := ", ".join(dict.fromkeys(one.rule for one in node.host_errors)):
        return f"Fix what `gpunode doctor` finds on the host: {causes}."
    return (
        f"Add the handler{' with `gpunode apply`' * is_nvidia(handler)}, or keep the pods off this Node with "
        "the RuntimeClass's scheduling.nodeSelector. Under the GPU Operator, read its toolkit pod's log."
    )


def _on_node(survey: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    users, known, is_unknown = _users(survey, node), pod_runtime.handlers(node), False
    reach = [*survey.view.derived(_reach_of_classes).items(), *survey.view.derived(_usual_classes).items()]
    coming = [name for name, nodes in reach if node.name in nodes]
    for name in dict.fromkeys([*users, *coming]):
        handler, pods = survey.handlers_by_class.get(name), users.get(name, [])
        if handler is None or handler in (known or ()):
            continue
        node.require_settled()  # The Operator takes its handlers away while it changes the driver.
        if known is None:
            has_worked = any(pod_facts.phase(pod) == "Running" for pod in pods)
            pods = [pod for pod in pods if pod_facts.phase(pod) == "Pending"]
            refused = survey.view.derived(_refused_pods) if pods else set()
            pods = [pod for pod in pods if (name_of(pod), pod["metadata"].get("uid", "")) in refused]
            if not pods:
                is_unknown |= not has_worked
                continue
        used = f"It is named here by {pod_facts.named(pods)}." if pods else "Pods that name it may land here."
        stops_plugin = any(plugin_container(pod["spec"]) for pod in pods)
        yield ClusterFault(
            f"The RuntimeClass {name} needs the handler {handler}, which the Node's runtime lacks. {used}",
            _remedy(node, handler),
            severity=None if pods else "warning",
            affects=None if stops_plugin else (),
            breaks=None
            if pods
            else "Nothing yet. A pod of that class that lands on this Node will not start.",
        )
    if is_unknown:
        lack = "its host's engine does not answer" if node.host else NO_HOST
        raise NotCheckedError(f"the Node's status lists no handlers, and {lack}")


def check(view: ClusterView) -> Iterator[Outcome]:
    survey = index_of(view)
    return on_nodes(survey.nodes.values(), partial(_on_node, survey))


RULE = ClusterRule(
    id="runtime-handler-missing",
    severity="error",
    meaning="A RuntimeClass that GPU pods use names a handler that a Node's runtime does not have.",
    breaks="On that Node such pods stay in ContainerCreating. If the device plugin is one, it offers no GPU.",
    sign="`kubectl get runtimeclass` shows the handler, and `crictl info` on the Node does not.",
    remedy="Add the handler with `gpunode apply`, or confine the RuntimeClass to the Nodes that have it.",
    avoid="Making the RuntimeClass again: it is only a name, and installs nothing on a Node.",
    symptoms=(
        'no runtime for "nvidia" is configured',
        "failed to find runtime handler nvidia from runtime list",
    ),
    fixed="`nvidia` and `nvidia-cdi`, as faults of the host",
    explains=("gpu-not-advertised",),
    check=check,
    of_nodes=True,
)
