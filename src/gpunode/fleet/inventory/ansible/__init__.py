"""The conversion of an Ansible inventory to pyinfra's groups."""
