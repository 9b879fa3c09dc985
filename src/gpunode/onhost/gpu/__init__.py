"""Inspects the GPUs, the kernel driver and NVML."""
