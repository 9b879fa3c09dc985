"""Nodes and plugins as GKE, AKS, EKS and the GPU Operator lay them out."""

from tests.support.kube.api_objects import container, node, pod
from tests.support.kube.cluster_checks import controller, owned

GKE = {"cloud.google.com/gke-accelerator": "nvidia-l4", "cloud.google.com/gke-os-distribution": "cos"}
GKE_IMAGE = "gke.gcr.io/nvidia-gpu-device-plugin@sha256:d6cb"
AKS = {"kubernetes.azure.com/accelerator": "nvidia"}
AKS_MANAGED = {**AKS, "kubernetes.azure.com/dcgm-exporter": "enabled"}
AKS_HANDLERS = ("", "nvidia-container-runtime", "untrusted")
EKS_AUTO = {"eks.amazonaws.com/compute-type": "auto", "eks.amazonaws.com/instance-gpu-manufacturer": "nvidia"}


def described(labels=None, gpus=None, handlers=("", "runc"), **node_info):
    made = node("a", gpus, labels, handlers)
    made["status"]["nodeInfo"] |= node_info
    return made


def gkes_plugin(system="cos", phase="Running", **details):
    usual = {"image": GKE_IMAGE, "command": ["/usr/bin/nvidia-gpu-device-plugin", "-logtostderr"]}
    main = container(0, "nvidia-gpu-device-plugin", **usual | details)
    name, selector = (
        f"nvidia-gpu-device-plugin-small-{system}-x",
        {"cloud.google.com/gke-os-distribution": system},
    )
    return owned(
        pod(name, "a", 0, phase, "kube-system", containers=[main], nodeSelector=selector), "DaemonSet"
    )


def gkes_sets(systems=("ubuntu", "cos")):
    return [
        controller(f"nvidia-gpu-device-plugin-{size}-{system}", gkes_plugin(system), "kube-system")
        for size in ("small", "medium", "large")
        for system in systems
    ]


def resource_slice(on="a", driver="gpu.nvidia.com", devices=("gpu-0",)):
    pool = {"name": on, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": on, "pool": pool, "devices": [{"name": name} for name in devices]}
    return {"metadata": {"name": f"{on}-{driver}"}, "spec": spec}
