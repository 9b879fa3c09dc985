"""k3s and RKE2, and their containerd templates."""
