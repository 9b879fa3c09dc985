"""containerd, on its own or embedded in a Kubernetes distribution."""
