"""Rules about the nvidia runtime in any container engine."""
