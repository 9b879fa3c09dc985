"""Passes a request on to the kind nodes that run on a host."""
