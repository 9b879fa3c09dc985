"""containerd's keys and values, as `gpu_containerd_config` takes them."""
