"""Masking of secrets before anything leaves the host."""
