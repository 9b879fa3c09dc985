"""The device plugins that a cluster has. Two on one Node take the kubelet's socket from each other."""

from functools import cached_property

from gpunode.cluster.setup import plugin
from gpunode.cluster.setup.steps import owner_of
from gpunode.kube.objects import Object, controller_of, labels_of, name_of
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.gpu_resources import plugin_container
from gpunode.rules.cluster.model.index import ClusterIndex
from gpunode.rules.cluster.model.placement import Placement


class Rivals:
    def __init__(self, survey: ClusterIndex) -> None:
        self.survey = survey
        listed = survey.view.listed("daemonsets")
        self.namesake = next((one for one in listed if name_of(one) == plugin.FULL_NAME), None)
        self.ours = self.namesake if self.namesake and not owner_of(self.namesake) else None
        self.others = [
            one
            for one in listed
            if one is not self.ours and plugin_container(one["spec"]["template"]["spec"])
        ]

    def on(self, node: GpuNode) -> str:
        """What shows that a plugin other than ours serves it, as a clause."""
        uid = self.ours["metadata"]["uid"] if self.ours else ""
        for one in node.plugins:
            if (controller_of(one.pod) or {}).get("uid") != uid:
                return f"the pod {one.name} is a device plugin"
        if node.has_dra_driver:
            return f"a DRA driver serves the GPUs of the Node {node.name}"
        # Bottlerocket runs the plugin as a service, and clouds have plugins of their own.
        if node.advertised and not (
            self.ours and (node.plugins or node.labels.get(plugin.PRESENT) == "true")
        ):
            return f"a device plugin advertises GPUs on the Node {node.name} already"
        return ""

    @cached_property
    def anywhere(self) -> str:
        policy = self.survey.policy
        if policy is not None and (policy.get("devicePlugin") or {}).get("enabled") is not False:
            return "the GPU Operator runs the device plugin"
        for one in self.others:
            return f"the DaemonSet {name_of(one)}, of {owner_of(one) or 'gpunode'}, is a device plugin"
        return next(filter(None, map(self.on, self.survey.gpu_nodes.values())), "")

    def drawn_by_label(self, node: GpuNode) -> tuple[list[Object], list[Object]]:
        """The plugins' DaemonSets that select it now, and those that the label would add."""
        labels = {**labels_of(node.object), plugin.PRESENT: "true"}
        labelled = {**node.object, "metadata": {**node.object["metadata"], "labels": labels}}
        before, after = (self._selecting(node.name, one) for one in (node.object, labelled))
        return before, [one for one in after if one not in before]

    def _selecting(self, name: str, node: Object) -> list[Object]:
        placement = Placement({name: node})
        return [
            one
            for one in filter(None, [self.ours, *self.others])
            if placement.narrowed(one["spec"]["template"]["spec"], placement.everywhere)[0]
        ]
