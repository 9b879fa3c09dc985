"""A cluster as its rules see it: Nodes, pods, the device plugin, and the tools that point at it."""
