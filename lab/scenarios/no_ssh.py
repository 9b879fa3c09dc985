"""Clusters whose users have a kubeconfig and no SSH."""

from functools import partial

from lab import pods, software, workloads
from lab.cluster import GPU_LABELS, Cluster
from lab.disk import Disk
from lab.machine import Machine
from lab.scenarios import founding
from lab.scenarios.scenario import Scenario

_RESOURCE_GROUP = "MC_lab_lab_westeurope"
AKS_LABELS = {
    "kubernetes.azure.com/cluster": _RESOURCE_GROUP,
    "kubernetes.azure.com/agentpool": "gpu",
    "kubernetes.azure.com/mode": "user",
    "agentpool": "gpu",
    "node.kubernetes.io/instance-type": "Standard_NC64as_T4_v3",
}
AKS_PROVIDER_ID = (
    f"azure:///subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/{_RESOURCE_GROUP.lower()}"
    "/providers/Microsoft.Compute/virtualMachineScaleSets/aks-gpu-12345678-vmss/virtualMachines/0"
)

_PLAIN = "containerd-2"
_AKS = founding.SCENARIOS["driver-container-no-devices"]


def _install(scenario: Scenario, disk: Disk) -> None:
    scenario.install(disk)
    software.install_kubelet(disk)


def _found(machine: Machine, socket: str) -> None:
    pods.import_image(machine, socket)
    Cluster.start(machine).describe_node(GPU_LABELS)


def _found_aks(machine: Machine, socket: str) -> None:
    """The device plugin hands out nodes by their paths under /dev, where this host has none."""
    _found(machine, socket)
    cluster = Cluster(machine)
    cluster.describe_node(AKS_LABELS, AKS_PROVIDER_ID)
    cluster.create(workloads.RUNTIME_CLASS, *workloads.device_plugin({"PASS_DEVICE_SPECS": "true"}))
    cluster.wait_for_gpus(2)
    cluster.create(workloads.deployment("trainer", runtime_class="nvidia"))


SCENARIOS = {
    "cluster-no-ssh": Scenario(
        partial(_install, founding.SCENARIOS[_PLAIN]), sshd=False, joiners=(_PLAIN,), after_first_boot=_found
    ),
    "aks-no-ssh": Scenario(
        partial(_install, _AKS), gpu_pod=_AKS.gpu_pod, sshd=False, after_first_boot=_found_aks
    ),
}
