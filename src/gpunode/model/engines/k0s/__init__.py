"""k0s and its containerd drop-ins."""
