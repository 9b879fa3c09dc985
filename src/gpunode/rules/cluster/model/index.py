"""The cluster sorted by Node, in one pass over its pods."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from gpunode.errors import FileError, LimitError
from gpunode.kube import pod_facts
from gpunode.kube.errors import RefusedError
from gpunode.kube.objects import Object, labels_of
from gpunode.model.snapshot.reads import NotCollectedError
from gpunode.rules.cluster.model import gpu_workloads
from gpunode.rules.cluster.model.device_plugin import Plugin
from gpunode.rules.cluster.model.gpu_node import DEPLOY, GpuNode
from gpunode.rules.cluster.model.gpu_resources import asked_by, plugin_container
from gpunode.rules.cluster.model.placement import Placement
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, Outcome, Unchecked
from gpunode.rules.rule import NotCheckedError

OBSTACLES = (NotCheckedError, RefusedError, FileError, NotCollectedError)
_DRA_PROGRAMS = ("gpu-kubelet-plugin", "nvidia-dra-plugin")
_AUTOSCALERS = ("cluster-autoscaler", "karpenter")


class ClusterIndex:
    def __init__(self, view: ClusterView) -> None:
        self.view = view
        self.nodes = {
            name: GpuNode(name, one, view.joined.by_node.get(name), self._due_plugins)
            for name, one in view.nodes.items()
        }
        self.unscheduled: list[Object] = []
        for node in self.nodes.values():
            node.has_dra_driver = node.labels.get(DEPLOY + "dra-driver") == "true"
        for pod in view.listed("pods"):
            if node_name := pod["spec"].get("nodeName"):
                if node_name in self.nodes:
                    self._add(self.nodes[node_name], pod)
            elif pod_facts.is_active(pod):
                self.unscheduled.append(pod)
        self.gpu_nodes = {
            name: one for name, one in self.nodes.items() if one.sign_of_gpus or one.has_dra_driver
        }

    def _add(self, node: GpuNode, pod: Object) -> None:
        spec = pod["spec"]
        if not pod_facts.is_active(pod):
            node.failed_gpu_pods += [pod] if pod_facts.phase(pod) == "Failed" and asked_by(spec) else []
            return
        node.pods.append(pod)
        if asked_by(spec):
            node.gpu_pods.append(pod)
        elif container := plugin_container(spec):
            node.plugins.append(Plugin(self.view, pod, container, node.labels))
        else:
            words = [
                word
                for one in spec["containers"]
                for key in ("command", "args")
                for word in one.get(key) or []
            ]
            node.has_dra_driver |= any(program in word for word in words for program in _DRA_PROGRAMS)

    def _due_plugins(self, node: GpuNode) -> list[Plugin]:
        return [
            Plugin(self.view, one.pod, container, node.labels)
            for one in self.view.derived(gpu_workloads.plugin_sets)
            if self.placement.narrowed(one.spec, frozenset([node.name]))[0]
            and (container := plugin_container(one.spec))
        ]

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.view.nodes)

    @cached_property
    def handlers_by_class(self) -> dict[str, str]:
        return {one["metadata"]["name"]: one["handler"] for one in self.view.listed("runtimeclasses")}

    @cached_property
    def policy(self) -> Object | None:
        """The spec of the GPU Operator's ClusterPolicy. It ignores all but one."""
        policies = self.view.listed("clusterpolicies")
        return next(
            (
                one.get("spec") or {}
                for one in policies
                if (one.get("status") or {}).get("state") != "ignored"
            ),
            None,
        )

    @cached_property
    def has_autoscaler(self) -> bool:
        """A managed cluster hides the autoscaler's pod, but not its status."""
        return (
            any(name in pod["metadata"]["name"] for pod in self.view.listed("pods") for name in _AUTOSCALERS)
            or any("karpenter.sh/nodepool" in labels_of(node) for node in self.view.nodes.values())
            or self.view.fetched("configmaps", "cluster-autoscaler-status", "kube-system") is not None
        )


def index_of(view: ClusterView) -> ClusterIndex:
    return view.derived(ClusterIndex)


def reason_of(obstacle: Exception) -> str:
    if isinstance(obstacle, NotCollectedError):
        return f"the host's snapshot does not cover {obstacle.wanted[1]}"
    if isinstance(obstacle, LimitError):
        return obstacle.clause
    return "a file of the host is invalid or unreadable" if isinstance(obstacle, FileError) else str(obstacle)


def on_nodes(
    nodes: Iterable[GpuNode], check: Callable[[GpuNode], Iterable[ClusterFault]]
) -> Iterator[Outcome]:
    """What keeps a check from one Node does not keep it from the next."""
    for node in nodes:
        try:
            for fault in check(node):
                yield dataclasses.replace(fault, node=node.name)
        except OBSTACLES as obstacle:
            yield Unchecked(reason_of(obstacle), node.name)


def on_gpu_nodes(
    check: Callable[[ClusterIndex, GpuNode], Iterable[ClusterFault]],
) -> Callable[[ClusterView], Iterator[Outcome]]:
    def of_cluster(view: ClusterView) -> Iterator[Outcome]:
        survey = index_of(view)
        return on_nodes(survey.gpu_nodes.values(), lambda node: check(survey, node))

    return of_cluster
