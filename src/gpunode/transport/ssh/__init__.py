"""Logs in to hosts with the system's OpenSSH client."""
