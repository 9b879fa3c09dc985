"""The Kubernetes side: which Node a host is, and how to empty it before a disruption."""
