"""Rules about a Kubernetes cluster, for `gpunode cluster check`."""
