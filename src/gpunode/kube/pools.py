"""Who replaces a Node with a new machine, by the label or annotation that they put on it."""

from typing import NamedTuple


class Pool(NamedTuple):
    owner: str
    recipe: str = ""  # Where its users can change how a new machine is set up, if they can.


# Karpenter also runs inside AKS and EKS, so it comes first.
POOLS = {
    "karpenter.sh/nodepool": Pool("Karpenter"),
    "kubernetes.azure.com/agentpool": Pool("AKS"),
    "cloud.google.com/gke-nodepool": Pool("GKE"),
    "eks.amazonaws.com/nodegroup": Pool("EKS", "the node group's launch template"),
    "alpha.eksctl.io/nodegroup-name": Pool("EKS", "the node group's launch template"),
    "oci.oraclecloud.com/node-pool-id": Pool("OKE", "the node pool's cloud-init script"),
    "doks.digitalocean.com/node-pool": Pool("DigitalOcean"),
    "lke.linode.com/pool-id": Pool("LKE"),
    "k8s.scaleway.com/pool-name": Pool("Scaleway"),
    "worker.gardener.cloud/pool": Pool("Gardener"),
    "kops.k8s.io/instancegroup": Pool("kOps", "the instance group's spec"),
    "machine.openshift.io/machine": Pool("OpenShift", "a MachineConfig"),
    "cluster.x-k8s.io/machine": Pool("Cluster API", "the machines' image or bootstrap template"),
}
