from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.kube.objects import Object, controller_of
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.gpu_resources import asked_by_container
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import ClusterFault, NodeRule

REFUSAL = "maximum request size for shared resources is 1"
RECENT_SECONDS = 30 * 60  # A controller that still asks so much has failed a pod within that time.
REMEDY = (
    "Ask for 1 replica in each container, and then delete any failed pods. "
    "More replicas do not give a container more of the GPU."
)


def _several(pod: Object) -> list[tuple[str, int]]:
    """Return the requests above 1, per container: the kubelet asks the plugin for each separately."""
    containers = [*(pod["spec"].get("initContainers") or []), *pod["spec"]["containers"]]
    return [pair for container in containers for pair in asked_by_container(container).items() if pair[1] > 1]


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    failed = [
        pod
        for pod in node.failed_gpu_pods
        if pod_facts.says(pod, REFUSAL) and (not controller_of(pod) or pod_facts.age(pod) < RECENT_SECONDS)
    ]
    pods = [
        pod
        for pod in [*node.gpu_pods, *failed]
        if any(node.settings.sharing.refuses(*pair) for pair in _several(pod))
    ]
    if pods:
        has_failed = any(pod_facts.phase(pod) != "Running" for pod in pods)
        later = "The pod runs now, but the kubelet will reject the pod that replaces it."
        yield ClusterFault(
            f"{pod_facts.subject(pods, 'asks', 'ask')} for several replicas of a shared GPU in one "
            "container, but the device plugin allows only 1 because failRequestsGreaterThanOne is on.",
            REMEDY,
            breaks=None if has_failed else later,
        )


RULE = NodeRule(
    id="shared-gpu-request-too-large",
    severity="error",
    meaning="A container asks for more than one replica of a shared GPU, which `failRequestsGreaterThanOne` "
    "forbids.",
    breaks="The kubelet rejects the pod after it is scheduled, and its controller keeps creating new pods.",
    sign="`kubectl get pods` shows `UnexpectedAdmissionError`. "
    "With MPS, `failRequestsGreaterThanOne` is on by default.",
    remedy=REMEDY,
    avoid="Turning the setting off to get two GPUs. Both replicas may be on the same card.",
    symptoms=(REFUSAL,),
    check=on_gpu_nodes(check),
)
