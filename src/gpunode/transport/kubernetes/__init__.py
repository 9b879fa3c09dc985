"""`@kubernetes/`: the way to a Node through a privileged pod."""
