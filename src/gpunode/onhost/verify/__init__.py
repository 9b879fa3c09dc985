"""Starts test containers, and asks NVML inside them."""
