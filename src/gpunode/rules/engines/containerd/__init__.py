"""Rules about containerd's configuration."""
