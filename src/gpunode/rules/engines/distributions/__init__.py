"""Rules about k3s, RKE2, k0s and MicroK8s."""
