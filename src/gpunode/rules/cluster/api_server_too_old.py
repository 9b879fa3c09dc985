from collections.abc import Iterator

from gpunode.onhost.collect.kube_tools import HELM
from gpunode.rules.cluster.model import tool_advice
from gpunode.rules.cluster.model.tool_targets import by_place
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule, Outcome, Unchecked

_UPGRADE = "Upgrade that cluster, or choose another: `kubectl config get-contexts` lists them."
_UNLESS_SET = "Unless that user's shell sets KUBECONFIG, the GPU Operator's chart fails to install."


def check(view: ClusterView) -> Iterator[Outcome]:
    for place in by_place(view.tool_targets):
        right, tools = tool_advice.intended(place), tool_advice.tools_of(place)
        old = [target for target in place if target.is_too_old and not target.is_script]
        for server in dict.fromkeys(target.server for target in old):
            group = [target for target in old if target.server == server]
            movable = [target for target in group if target in tools]
            yield ClusterFault(
                f"For {group[0].place}, {tool_advice.names(group)} {group[0].cluster}. "
                "Before Kubernetes 1.16 there is no apiextensions.k8s.io/v1.",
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
    meaning="gpunode, `kubectl` or Helm reaches a cluster older than Kubernetes 1.16. Most often it is "
    "not the one that is meant, but one left in `~/.kube/config`.",
    symptoms=(
        'no matches for kind "CustomResourceDefinition" in version "apiextensions.k8s.io/v1"',
        "chart requires kubeVersion: * which is incompatible with Kubernetes *",
    ),
    breaks="The GPU Operator's chart cannot be installed there.",
    sign="`kubectl version`, given Helm's kubeconfig, shows a server before v1.16.",
    remedy="Export `KUBECONFIG` with the right cluster's file, or upgrade the cluster.",
    avoid="Changing the chart's CRDs to v1beta1 installs them in the wrong cluster.",
    check=check,
)
