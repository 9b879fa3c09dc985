"""Converts an Ansible inventory to pyinfra's groups."""
