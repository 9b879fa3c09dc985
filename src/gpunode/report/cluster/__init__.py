"""The reports of the `gpunode cluster` commands."""
