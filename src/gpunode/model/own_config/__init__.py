"""`gpu_containerd_config`: the user's own containerd settings, and where each engine reads them."""
