"""Changes a host in a transaction, and rolls it back or reverts it."""
