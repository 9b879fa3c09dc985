"""What NVIDIA's GPU Operator has installed on a host."""
