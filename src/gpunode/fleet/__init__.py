"""Runs plans on hosts: a session for each host, and one runner for all of them."""
