"""Masks secrets before anything leaves the host."""
