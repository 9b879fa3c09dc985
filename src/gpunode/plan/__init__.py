"""Turns findings into the changes that a host is told to make. It does no I/O."""
