"""Rules about kind nodes and their host."""
