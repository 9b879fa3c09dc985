"""What the `gpunode cluster` commands do in a cluster: set it up, and look after its GPU workloads."""
