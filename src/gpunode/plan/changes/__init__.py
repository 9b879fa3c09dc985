"""A plan's changes as typed data, with one class for each kind of change."""
