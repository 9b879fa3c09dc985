"""A check that the API server would admit a pod's successor, since its rules may have changed."""

import re
from collections.abc import Iterator

from gpunode.cluster.workloads.owners import NotComingBackError, Owner
from gpunode.kube.api import Api
from gpunode.kube.errors import RefusedError
from gpunode.kube.objects import Object

# Kubernetes's own. Any other refusal may be meant for this user alone, and not for the controller.
_FOR_ANYONE = re.compile(
    r"violates PodSecurity|serviceaccount \S+ not found|no PriorityClass with name|RuntimeClass \S+ not found"
    r"|failed quota: \S+ must specify|usage per (Container|Pod) is|because it is being terminated"
)


def _successor(owner: Owner) -> Object:
    spec = owner.controller["spec"]
    template = spec["template"]
    claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates") or []]
    volumes = [volume for volume in template["spec"].get("volumes") or [] if volume["name"] not in claims]
    volumes += [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    metadata = {key: template.get("metadata", {}).get(key) or {} for key in ("labels", "annotations")}
    metadata["generateName"] = owner.controller["metadata"]["name"] + "-"
    pod_spec = {**template["spec"], "volumes": volumes}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}


def check(api: Api, pod: Object, owner: Owner) -> Iterator[str]:
    """Dry-run a new pod. Raise if it is refused for anyone, and yield a notice if that is unknown."""
    try:
        api.request("create", "pods", "", pod["metadata"]["namespace"], _successor(owner), {"dryRun": "All"})
    except RefusedError as refusal:
        said = str(refusal).rpartition(" is forbidden: ")[2]
        if "cannot create resource" in said:
            said = "its dry run needs the RBAC verb `create` on `pods`"
        elif _FOR_ANYONE.search(said):
            raise NotComingBackError(pod, f"the API server would refuse a new pod: {said}") from None
        if "exceeded quota" not in said:  # The old pod still counts against it.
            yield f"Could not check that a new pod is admitted: {said}"
