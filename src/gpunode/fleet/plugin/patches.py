"""Every name of pyinfra's that gpunode replaces for a whole run. pyinfra has no hook for any of them."""

import logging
import sys
from functools import cache, partial
from typing import Any

import paramiko
import pyinfra
from pyinfra.api import facts
from pyinfra.connectors import ssh
from pyinfra.connectors.sshuserclient import client

from gpunode.fleet.plugin import exits, passwords
from gpunode.transport.ssh.client import CHECKING, Client, Unset, config_for


@cache
def apply() -> None:
    checking = ssh.connector_data_meta[CHECKING]
    replacements: list[tuple[Any, str, Any]] = [
        (ssh, "SSHClient", Client),
        (checking, "default", Unset(checking.default)),
        (client, "get_ssh_config", partial(config_for, client.get_ssh_config)),
        (client, "get_host_keys", lambda files: paramiko.HostKeys()),
        (client, "load_key_with_certificate", cache(client.load_key_with_certificate)),
        (facts, "get_kwargs_str", partial(passwords.described, facts.get_kwargs_str)),
    ]
    if command := sys.modules.get("pyinfra_cli.cli"):
        prints = sys.modules["pyinfra_cli.prints"]
        replacements += [
            (command, "connect_all", exits.connect),
            (command, "disconnect_all", exits.disconnect),
            (prints, "jsonify", partial(passwords.dumped, prints.jsonify)),
        ]
    for owner, name, value in replacements:
        setattr(owner, name, value)
    pyinfra.logger.addFilter(passwords.mask_arguments)
    # Or it prints a traceback for a dead host.
    logging.getLogger("paramiko").addHandler(logging.NullHandler())
    if pyinfra.is_cli:  # A large inventory takes a while yet to load.
        exits.take_signals()
