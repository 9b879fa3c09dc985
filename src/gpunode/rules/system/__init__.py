"""Rules about the host as a whole, and about earlier runs of gpunode."""
