from collections.abc import Iterator

from gpunode.model import kind
from gpunode.model.engine import is_nvidia
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.host_state import HostState
from gpunode.rules.preconditions import require_answers
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for node in kind.nodes(host):
        lack = f"kind node {node.name} asked for GPUs, but has none of the driver's files"
        if node.error:
            evidence = f"kind node {node.name} was not checked: {node.error.rstrip('.')}."
            yield Fault(evidence, f"Find the cause with `docker logs {node.name}`.")
        elif not node.has_driver and is_nvidia(node.runtime):
            remedy = f"Once the host is ready, run `docker restart {node.name}`, which stops its pods."
            yield Fault(f"{lack}.", remedy)
        elif not node.has_driver:
            yield Fault(
                f"{lack}, because Docker created it with the {node.runtime} runtime.",
                "Once nvidia is Docker's default runtime, create the cluster again. A container keeps the "
                "runtime that it was created with.",
            )
    if kind.is_in_scope(host.settings):
        require_answers(engine for engine in host.engines if isinstance(engine, Docker))


RULE = Rule(
    id="kind-node-without-gpu",
    severity="error",
    meaning="A kind node started without the GPUs that it asked for, or gpunode cannot inspect it.",
    breaks="No pod on that node gets a GPU.",
    sign="`docker exec NODE nvidia-smi` fails, while it passes on the host.",
    remedy="Fix the host, and then restart the node. If the node was created with runc, create the cluster "
    "again.",
    avoid="Installing a driver inside the node: it must have the host's own libraries.",
    symptoms=('"nvidia-smi": executable file not found in $PATH', "umount: /proc/driver/nvidia: not mounted"),
    hints=("nvkind", "kindest/node", "kind create cluster"),
    check=check,
    needs="host",
    parts=("runtime",),
)
