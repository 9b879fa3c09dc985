"""An Ansible inventory as pyinfra's groups, for your own inventory files."""

from gpunode.fleet.inventory.ansible.read import read_inventory

__all__ = ["read_inventory"]
