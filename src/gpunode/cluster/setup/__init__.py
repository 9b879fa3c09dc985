"""The setup of a cluster for its GPU nodes: Helm values to print, and objects to apply."""
