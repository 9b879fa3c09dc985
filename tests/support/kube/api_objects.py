"""Kubernetes objects that a real server accepts, and a reader that serves them without one."""

from gpunode.kube.errors import RefusedError
from gpunode.rules.cluster.model.view import ClusterView

PLUGIN_IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.17.4"


def node(name, gpus=2, labels=None, handlers=("", "runc", "nvidia"), **spec):
    amounts = {"cpu": "8", "pods": "110", **({"nvidia.com/gpu": str(gpus)} if gpus is not None else {})}
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": amounts,
            "allocatable": dict(amounts),
            "nodeInfo": {"systemUUID": f"uuid-of-{name}"},
            "conditions": [{"type": "Ready", "status": "True"}],
            "runtimeHandlers": [{"name": handler} for handler in handlers],
        },
    }


def container(gpus=1, name="main", image="cuda", env=None, **more):
    limits = {"resources": {"limits": {"nvidia.com/gpu": str(gpus)}}} if gpus else {}
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    return {"name": name, "image": image, "env": variables, **limits, **more}


def pod(name, on=None, gpus=1, phase="Running", namespace="default", **spec):
    return {
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"containers": [container(gpus)], **({"nodeName": on} if on else {}), **spec},
        "status": {"phase": phase},
    }


def runtime_class(name="nvidia", handler=None):
    return {"metadata": {"name": name}, "handler": handler or name}


class Listings:
    """A reader that serves lists of objects by resource, and refuses those in `forbidden`."""

    def __init__(self, forbidden=(), **objects):
        self.forbidden, self.objects, self.calls = forbidden, objects, []

    def items(self, resource, **selectors):
        self.calls.append(resource)
        if resource in self.forbidden:
            raise RefusedError(f"the kubeconfig's user may not read `{resource}`", 403, {})
        return iter(self.objects.get(resource, []))

    def find(self, resource, name, namespace=""):
        for obj in self.items(resource):
            if (obj["metadata"]["name"], obj["metadata"].get("namespace", "")) == (name, namespace):
                return obj
        return None


def view(hosts=(), **objects):
    return ClusterView(Listings(**objects), hosts)
