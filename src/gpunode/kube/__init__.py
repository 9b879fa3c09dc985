"""The Kubernetes client: kubeconfigs, API requests, cordons, evictions and exec."""
