"""Rules about the GPU Operator on a host."""
