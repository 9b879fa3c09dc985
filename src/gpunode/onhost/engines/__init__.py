"""Talks to running container engines, and restarts them."""
