"""Rules about the NVIDIA Container Toolkit."""
