"""Collection of a snapshot, which changes nothing on the host."""
