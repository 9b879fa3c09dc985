import shlex
from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for stray in host.snapshot.stray_kubeconfigs:
        yield Fault(
            f"Helm does not use the cluster of this {stray.server} server when {stray.account} runs it "
            f"without KUBECONFIG. It reads {stray.path}, which is for a different cluster.",
            f"Run `export KUBECONFIG={shlex.quote(stray.servers_path)}` before you use Helm. "
            "`gpunode cluster check` shows which cluster each tool reaches.",
        )


RULE = Rule(
    id="helm-uses-another-cluster",
    severity="advice",
    meaning="On a k3s or RKE2 server, the kubeconfig that Helm reads by default is for another cluster.",
    breaks="Helm installs charts that are meant for this cluster, such as the GPU Operator, in the other "
    "cluster.",
    sign="`kubectl get nodes` lists this host, and `helm list -A` fails or lists other releases.",
    remedy="Set `KUBECONFIG` to the kubeconfig of the server. `gpunode cluster check` shows which cluster "
    "each tool reaches, and `gpunode cluster values` prints the chart values for the GPU Operator.",
    check=check,
    needs="host",
    needs_gpu=False,
    in_kind_nodes=False,
)
