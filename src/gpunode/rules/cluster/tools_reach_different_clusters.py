from collections import defaultdict
from collections.abc import Iterator

from gpunode.onhost.collect.kube_tools import HELM
from gpunode.rules.cluster.model import tool_advice
from gpunode.rules.cluster.model.tool_targets import (
    GPUNODE,
    ToolTarget,
    by_place,
    same_cluster,
    tool_targets_of,
)
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule, Outcome, Unchecked


def check(view: ClusterView) -> Iterator[Outcome]:
    for place in by_place(tool_targets_of(view)):
        right, tools = tool_advice.intended(place), tool_advice.tools_of(place)
        if right is None:
            continue
        # With no kubeconfig, gpunode says so itself.
        tools = [one for one in tools if not (one.tool == GPUNODE and one.is_unset)]
        verdicts = [(one, _reaches(one, right)) for one in tools]
        strays = [one for one, verdict in verdicts if verdict is False]
        if strays and (len(strays) < len(tools) or not all(one.server for one in strays)):
            yield _fault(place, strays, right)
        if unknown := [one for one, verdict in verdicts if verdict is None]:
            why = (
                right.trouble or unknown[0].trouble or "that takes the right to get the namespace kube-system"
            )
            yield Unchecked(
                f"for {right.place}, nothing shows whether {tool_advice.names(unknown)} "
                f"the cluster of {':'.join(right.files)} ({why})"
            )


def _reaches(one: ToolTarget, right: ToolTarget) -> bool | None:
    if one.files == right.files and not one.overrides:
        return True
    if one.is_unset or one.is_too_old:
        return False
    verdict = same_cluster(one, right)
    is_led_nowhere = one.overrides and not one.version
    return False if verdict is None and is_led_nowhere else verdict


def _fault(place: list[ToolTarget], strays: list[ToolTarget], right: ToolTarget) -> ClusterFault:
    groups = defaultdict(list)
    for one in strays:
        groups[one.cluster].append(one)
    others = [one for one in tool_advice.tools_of(place) if _reaches(one, right)] or [right]
    wrong = "; ".join(f"{tool_advice.names(group)} {cluster}" for cluster, group in groups.items())
    kubectl = tool_advice.kubectl_of(place)
    # Only then does a chart land in one cluster while its user looks at another.
    misleads = kubectl and kubectl not in strays and any(one.tool == HELM and one.version for one in strays)
    return ClusterFault(
        f"For {right.place}, {wrong}, but {tool_advice.names(others)} {right.cluster}.",
        tool_advice.remedy(strays, right),
        severity=tool_advice.severity_for(right) if misleads else "warning",
        breaks=None
        if misleads and right.knows_shell
        else "A command may go to another cluster than the one that you mean.",
    )


RULE = ClusterRule(
    id="tools-reach-different-clusters",
    severity="error",
    meaning="`kubectl` and Helm do not reach the same cluster. k3s's `kubectl` reads "
    "`/etc/rancher/k3s/k3s.yaml` unless `KUBECONFIG` is set, while Helm and any other `kubectl` read "
    "`~/.kube/config`.",
    symptoms=(
        'no matches for kind "CustomResourceDefinition" in version "apiextensions.k8s.io/v1"',
        'Kubernetes cluster unreachable: Get "http://localhost:8080/version*',
        "The connection to the server localhost:8080 was refused",
    ),
    hints=("k3s", "rke2", "helm"),
    breaks="A chart fails to install, or lands in another cluster than the one that kubectl shows.",
    sign="`kubectl get nodes` works, and `helm list -A` fails or lists another cluster's releases.",
    remedy="Export `KUBECONFIG` with the right file, and unset `HELM_KUBECONTEXT` and `HELM_KUBEAPISERVER`.",
    avoid=tool_advice.OVERWRITING,
    fixed="no",
    check=check,
)
