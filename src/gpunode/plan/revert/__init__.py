"""Plans a revert from a host's journal."""
