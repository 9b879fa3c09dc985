"""Lists the containers on a host, and how each one gets its GPUs."""
