"""Files, processes, packages and systemd units."""
