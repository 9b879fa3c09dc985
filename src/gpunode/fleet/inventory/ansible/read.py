"""An Ansible inventory as pyinfra's groups."""

import fnmatch
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpunode.errors import GpunodeError
from gpunode.fleet.inventory.ansible.configuration import defaults
from gpunode.fleet.inventory.ansible.listing import Listing, list_inventory
from gpunode.fleet.inventory.ansible.variables import LOCAL, pyinfra_host


def read_inventory(
    path: str | Path, limit: str | Sequence[str] = (), data: Mapping[str, Any] | None = None
) -> dict[str, list[Any]]:
    """Return pyinfra's groups, for an inventory.py: `globals().update(read_inventory("hosts.ini"))`.

    `limit` names groups or patterns of hosts. Other hosts are left out, so their variables cause no error.
    `data` overrides variables, under Ansible's names or pyinfra's.
    """
    configured, listing = defaults(), list_inventory(Path(path))
    hosts: dict[str, dict[str, Any]] = {}
    names: dict[str, str] = {}  # Each host's name in pyinfra, by its name in Ansible.
    for name in _chosen(listing, [limit] if isinstance(limit, str) else limit):
        try:
            names[name], host_data = pyinfra_host(name, listing.hosts[name], data or {}, configured)
        except GpunodeError as error:
            raise GpunodeError(f"{name}: {error}") from None
        if names[name] in hosts:
            both = " and ".join(host for host in names if names[host] == LOCAL)
            raise GpunodeError(f"{both} both have ansible_connection=local, so they are one machine")
        hosts[names[name]] = host_data
    groups: dict[str, list[Any]] = {
        group: [names[name] for name in members if name in names] for group, members in listing.groups.items()
    }
    renamed = {name: [LOCAL] for name in names if names[name] == LOCAL}  # So that `--limit` finds it.
    return {**renamed, **groups, "all": list(hosts.items())}


def _chosen(listing: Listing, patterns: Sequence[str]) -> list[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        if not (matches := listing.groups.get(pattern) or fnmatch.filter(listing.hosts, pattern)):
            raise GpunodeError(f"no host matches --limit {pattern}")
        chosen.update(matches)
    return [name for name in listing.hosts if name in chosen or not patterns]
