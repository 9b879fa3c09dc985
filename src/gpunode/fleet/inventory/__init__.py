"""Loads pyinfra and Ansible inventories."""
