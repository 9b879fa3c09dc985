"""How a node is reached: by SSH or through its cluster, and the pyinfra inventory that says so."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from pprint import pformat

from lab.cache.rootfs import LOGIN_USER
from lab.commands import run
from lab.disk import Disk


def grant_ssh_access(disk: Disk, folder: Path, address: str, settings: Mapping[str, object]) -> None:
    name, key, known_hosts = folder.name, folder / "id_ed25519", folder / "known_hosts"
    disk.write("/etc/ssh/authorized_keys", _new_key(key))
    known_hosts.write_text(f"{address} {_new_key(disk.locate('/etc/ssh/ssh_host_ed25519_key'))}")
    (folder / "ssh_config").write_text(
        f"Host {name}\n"
        f"    HostName {address}\n"
        f"    User {LOGIN_USER}\n"
        f"    IdentityFile {key}\n"
        "    IdentitiesOnly yes\n"
        f"    UserKnownHostsFile {known_hosts}\n"
        "    StrictHostKeyChecking yes\n"
        "    KexAlgorithms curve25519-sha256\n"  # The default takes 0.1 s more.
    )
    host_data = {
        "ssh_hostname": address,
        "ssh_user": LOGIN_USER,
        "ssh_key": str(key),
        "ssh_config_file": str(folder / "ssh_config"),
        "ssh_known_hosts_file": str(known_hosts),
        "ssh_strict_host_key_checking": "yes",
        "ssh_allow_agent": False,
        "ssh_look_for_keys": False,
        "_sudo": True,
        **settings,
    }
    _write_inventory(folder, [name], host_data)


def grant_cluster_access(
    disk: Disk, folder: Path, node_names: Sequence[str], kubeconfig: Path, settings: Mapping[str, object]
) -> None:
    """The node never starts its sshd."""
    disk.link("/etc/systemd/system/ssh.service", "/dev/null")
    hosts = [f"@kubernetes/{name}" for name in node_names]
    _write_inventory(folder, hosts, {"gpu_kubeconfig": str(kubeconfig), **settings})


def _write_inventory(folder: Path, hosts: Sequence[str], host_data: Mapping[str, object]) -> None:
    (folder / "host_data.json").write_text(json.dumps(host_data))
    entries = pformat([(host, host_data) for host in hosts], sort_dicts=False)
    (folder / "inventory.py").write_text(f"gpu_nodes = {entries}\n")


def _new_key(path: Path) -> str:
    """Return the public half."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "gpunode-lab", "-f", path)
    return path.with_suffix(".pub").read_text()
