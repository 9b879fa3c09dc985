"""Turns pyinfra's `ssh_*` data into what ssh is told."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pyinfra.api import Host

from gpunode.errors import HostError
from gpunode.transport.ssh import config

CHECKING = ("yes", "true", "ask", "accept-new", "no", "off", "false")
# They change neither which host is reached nor who logs in.
PARAMIKO_TUNING = {"timeout", "banner_timeout", "auth_timeout", "channel_timeout", "compress"}


@dataclass(frozen=True)
class Destination:
    """Where and how to log in. `flags` are ssh's, and win over the configuration."""

    name: str
    config_file: str | None = None
    flags: tuple[str, ...] = ()
    seconds: int = 10  # To connect, unless the configuration has a ConnectTimeout.
    password: str = field(default="", repr=False)
    passphrase: str = field(default="", repr=False)


def destination_of(host: Host, name: str, data: Mapping[str, Any]) -> Destination:
    """Return a host's destination. `data` is its connector's, with pyinfra's defaults filled in."""
    if unusable := sorted((data["ssh_paramiko_connect_kwargs"] or {}).keys() - PARAMIKO_TUNING):
        raise HostError(
            f"ssh_paramiko_connect_kwargs has {unusable[0]}, which OpenSSH does not support; "
            "use pyinfra's other ssh_ data, or ssh_config_file"
        )
    flags = []
    if data["ssh_user"]:
        flags += ["-l", data["ssh_user"]]
    if data["ssh_port"]:
        flags += ["-p", str(data["ssh_port"])]
    if data["ssh_key"]:
        if not os.path.isfile(key := os.path.expanduser(data["ssh_key"])):
            raise HostError(f"No such private key file: {data['ssh_key']}")
        flags += [f"-oIdentityFile={config.as_value([key])}", "-oIdentitiesOnly=yes"]
    elif not data["ssh_look_for_keys"]:
        flags.append("-oIdentityFile=none")
    if data["ssh_forward_agent"]:
        flags.append("-A")
    elif not data["ssh_allow_agent"]:
        flags.append("-oIdentityAgent=none")
    if file := data["ssh_known_hosts_file"]:
        flags.append(f"-oUserKnownHostsFile={config.as_value([os.path.expanduser(file)])}")
    # Not from `data`, where pyinfra's default would hide what the SSH configuration says.
    if checking := host.data.get("ssh_strict_host_key_checking"):
        if checking.lower() not in CHECKING:
            raise HostError(f"ssh_strict_host_key_checking takes yes, accept-new or no, and not {checking}")
        flags.append(f"-oStrictHostKeyChecking={checking}")
    secrets = data["ssh_password"] or "", data["ssh_key_password"] or ""
    seconds = max(1, round(host.state.config.CONNECT_TIMEOUT or Destination.seconds))
    return Destination(name, data["ssh_config_file"] or None, tuple(flags), seconds, *secrets)
