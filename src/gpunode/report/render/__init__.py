"""Renders reports as text, HTML and Prometheus metrics."""
