import shlex
from collections.abc import Iterator

from gpunode.rules.cluster.model import tool_advice
from gpunode.rules.cluster.model.tool_targets import GPUNODE, ToolTarget, same_cluster
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule, Outcome, Unchecked


def check(view: ClusterView) -> Iterator[Outcome]:
    targets = view.tool_targets
    for own in (target for target in targets if target.tool == GPUNODE):
        servers = {target.host: target for target in targets if target.host and target.is_servers_own}
        for host, server in servers.items():
            verdict = same_cluster(own, server)
            if verdict is False:
                said = f"gpunode reaches {own.cluster}, but {host} serves another cluster: {server.cluster}."
                if own.server == server.server:
                    said += " The two clusters have the same address."
                yield ClusterFault(
                    said,
                    f"Copy {server.files[0]} from {host} to a new file, set `server` in the copy to an "
                    f"address of {host}, and pass the copy to --kubeconfig.",
                )
            elif verdict and own.is_on_loopback and server.version and not own.version and host != "@local":
                yield ClusterFault(
                    f"The kubeconfig {':'.join(own.files)} is for the cluster of {host}, but its address "
                    f"{own.server} points at this machine.",
                    f"Set `server` in that kubeconfig to an address of {host}.",
                )
            elif verdict is None:
                yield Unchecked(f"gpunode cannot tell whether it reaches the cluster that {host} serves")
        beside = tool_advice.tools_of([target for target in targets if target.place == own.place])
        strays = [target for target in beside if same_cluster(own, target) is False]
        if own.overrides and strays:
            yield ClusterFault(
                f"gpunode reaches {own.cluster}, but {tool_advice.names(strays)} another cluster.",
                f"Run `{_line(own, strays)}` before you use a kubectl or helm command that gpunode suggests.",
                severity="advice",
                breaks="A kubectl or helm command that gpunode suggests would go to the other cluster.",
            )


def _line(own: ToolTarget, strays: list[ToolTarget]) -> str:
    overrides = sorted({name for target in strays for name in target.overrides})
    lines = [f"unset {' '.join(overrides)}"] if overrides else []
    lines.append(f"export KUBECONFIG={shlex.quote(':'.join(own.files))}")
    if {"--context", "gpu_kube_context"} & set(own.overrides):
        lines.append(f"kubectl config use-context {shlex.quote(own.context)}")
    return "; ".join(lines)


RULE = ClusterRule(
    id="another-cluster-checked",
    severity="warning",
    meaning="gpunode does not reach the same cluster as a k3s or RKE2 server in `TARGET`, or as `kubectl` "
    "and Helm on this machine.",
    symptoms=("no Node has the host's system UUID, *: is this the host's cluster?",),
    breaks="This report may not describe the cluster that you work with.",
    sign="`kubectl get namespace kube-system -o jsonpath={.metadata.uid}` prints a different UID for each "
    "cluster. Every k3s kubeconfig has the address `127.0.0.1:6443`, so a copy points at the machine that "
    "it was copied to.",
    remedy="Use the same file for `--kubeconfig` and `KUBECONFIG`. "
    "Its `server` must be an address that this machine can reach.",
    avoid="Setting `insecure-skip-tls-verify`. "
    "That sends your credentials to whichever cluster has the address.",
    check=check,
)
