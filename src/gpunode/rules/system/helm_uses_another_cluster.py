from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for stray in host.snapshot.stray_kubeconfigs:
        yield Fault(
            f"Unless KUBECONFIG is set, Helm reads {stray.path} for {stray.account}, and that file is "
            f"for another cluster than this {stray.server} server's.",
            f"Give Helm KUBECONFIG={stray.servers_path}. `gpunode cluster check TARGET` shows which cluster "
            "each tool reaches, and `gpunode cluster values TARGET` prints the GPU Operator's chart values.",
        )


RULE = Rule(
    id="helm-uses-another-cluster",
    severity="advice",
    meaning="On a k3s or RKE2 server, the kubeconfig that Helm reads by default is for another cluster.",
    breaks="A chart that is meant for this cluster, such as the GPU Operator's, goes to the other one.",
    sign="`kubectl get nodes` lists this host, and `helm list -A` fails or lists other releases.",
    remedy="Export `KUBECONFIG` with the server's own file. "
    "`gpunode cluster check` shows which cluster each tool reaches.",
    check=check,
    needs="host",
    needs_gpu=False,
    in_kind_nodes=False,
)
