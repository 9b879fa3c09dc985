"""The methods by which containers get GPUs on a host, and which of them are in use."""
