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
                    said += " The address is the same, and the cluster is not."
                yield ClusterFault(
                    said,
                    f"Copy {server.files[0]} from {host} to a new file, make its `server` an address "
                    "of that host, and give that file to --kubeconfig.",
                )
            elif verdict and own.is_on_loopback and server.version and not own.version and host != "@local":
                yield ClusterFault(
                    f"{':'.join(own.files)} is for the cluster of {host}, "
                    f"but here {own.server} leads to this machine.",
                    f"Make its `server` an address of {host}.",
                )
            elif verdict is None:
                yield Unchecked(f"nothing shows whether gpunode reaches the cluster that {host} serves")
        beside = tool_advice.tools_of([target for target in targets if target.place == own.place])
        strays = [target for target in beside if same_cluster(own, target) is False]
        if own.overrides and strays:
            yield ClusterFault(
                f"gpunode reaches {own.cluster}, but {tool_advice.names(strays)} another cluster.",
                f"Before you run a line that gpunode prints: {_line(own, strays)}",
                severity="advice",
                breaks="A kubectl or helm line that gpunode prints would go to the other cluster.",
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
    meaning="gpunode's cluster is not the one that a k3s or RKE2 server in `TARGET` runs, or not "
    "the one that `kubectl` and Helm beside it reach. Every k3s calls itself `127.0.0.1:6443`, so a copied "
    "kubeconfig leads to the machine that it was copied to.",
    symptoms=("no Node has the host's system UUID, *: is this the host's cluster?",),
    breaks="What gpunode says of the cluster is not about the one that you work with.",
    sign="`kubectl get namespace kube-system -o jsonpath={.metadata.uid}` differs between the two.",
    remedy="Give `--kubeconfig` and `KUBECONFIG` the same file, whose `server` can be reached from here.",
    avoid="`insecure-skip-tls-verify` sends the credentials to whichever cluster has that address.",
    check=check,
)
