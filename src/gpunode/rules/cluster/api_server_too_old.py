from collections.abc import Iterator

from gpunode.onhost.collect.kube_tools import HELM
from gpunode.rules.cluster.model import tool_advice
from gpunode.rules.cluster.model.tool_targets import by_place
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule, Outcome, Unchecked

_UPGRADE = (
    "Switch to a cluster with Kubernetes 1.16 or later. `kubectl config get-contexts` lists your clusters."
)
_UNLESS_SET = "Unless that user's shell sets KUBECONFIG, the GPU Operator's chart fails to install."


def check(view: ClusterView) -> Iterator[Outcome]:
    for place in by_place(view.tool_targets):
        right, tools = tool_advice.intended(place), tool_advice.tools_of(place)
        old = [target for target in place if target.is_too_old and not target.is_script]
        for server in dict.fromkeys(target.server for target in old):
            group = [target for target in old if target.server == server]
            movable = [target for target in group if target in tools]
            yield ClusterFault(
                f"For {group[0].place}, {tool_advice.names(group)} {group[0].cluster}, which is older than "
                "Kubernetes 1.16 and has no apiextensions.k8s.io/v1 API.",
                tool_advice.remedy(movable, right) if right and movable else _UPGRADE,
                severity=tool_advice.severity_for(group[0]),
                breaks=None if group[0].knows_shell else _UNLESS_SET,
            )
        for helm in (target for target in tools if target.tool == HELM):
            if helm.server and not helm.version:
                yield Unchecked(f"for {helm.place}, the version of Helm's cluster is unknown ({helm.error})")


RULE = ClusterRule(
    id="api-server-too-old",
    severity="error",
    meaning="gpunode, `kubectl` or Helm reaches a cluster that is older than Kubernetes 1.16.",
    symptoms=(
        'no matches for kind "CustomResourceDefinition" in version "apiextensions.k8s.io/v1"',
        "chart requires kubeVersion: * which is incompatible with Kubernetes *",
    ),
    breaks="The GPU Operator's chart cannot be installed there.",
    sign="With the kubeconfig that Helm uses, `kubectl version` shows a server older than v1.16. "
    "Most often this is an old cluster that was left in `~/.kube/config`.",
    remedy="Set `KUBECONFIG` to the file of the right cluster, or upgrade the cluster.",
    avoid="Changing the chart's CRDs to v1beta1. That installs them in the wrong cluster.",
    check=check,
)
