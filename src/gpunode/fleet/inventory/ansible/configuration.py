"""The login defaults in `ansible.cfg` and in the environment, which `ansible-inventory` does not show."""

import configparser
import os
import stat
from typing import NamedTuple

from gpunode.errors import GpunodeError

# For each variable: its section, its key, and its name in the environment. Both names omit `ansible_`.
LOCATIONS = {
    "connection": ("defaults", "transport", "TRANSPORT"),
    "user": ("defaults", "remote_user", "REMOTE_USER"),
    "port": ("defaults", "remote_port", "REMOTE_PORT"),
    "private_key_file": ("defaults", "private_key_file", "PRIVATE_KEY_FILE"),
    **{
        name: ("ssh_connection", name, name.upper())
        for name in ("ssh_args", "ssh_common_args", "ssh_extra_args", "ssh_executable")
    },
    **{
        name: ("privilege_escalation", name, name.upper())
        for name in ("become", "become_user", "become_method", "become_exe")
    },
}


class Default(NamedTuple):
    value: str
    origin: str


def defaults() -> dict[str, Default]:
    """Return each configured default, by the name of the inventory variable that overrides it."""
    parser = configparser.ConfigParser(inline_comment_prefixes=(";",), interpolation=None)
    if file := _config_file():
        try:
            parser.read(file, encoding="utf-8")
        except (configparser.Error, UnicodeError):  # The error's text would quote a line.
            raise GpunodeError(f"{file} cannot be parsed; `ansible-config dump` says why") from None
    found = {}
    for name, (section, key, suffix) in LOCATIONS.items():
        if (variable := f"ANSIBLE_{suffix}") in os.environ:
            found[f"ansible_{name}"] = Default(os.environ[variable], f"${variable}")
        elif value := parser.get(section, key, fallback=""):
            is_quoted = value[0] == value[-1] and value[0] in "'\""
            found[f"ansible_{name}"] = Default(value[1:-1] if is_quoted else value, f"{key} in {file}")
    return {name: default for name, default in found.items() if default.value}


def _config_file() -> str | None:
    """Return the config file that Ansible would read. It skips a world-writable working directory."""
    named = os.path.expanduser(os.path.expandvars(os.environ.get("ANSIBLE_CONFIG", "")))
    files = [
        os.path.join(named, "ansible.cfg") if os.path.isdir(named) else named,
        "" if os.stat(".").st_mode & stat.S_IWOTH else os.path.abspath("ansible.cfg"),
        os.path.expanduser("~/.ansible.cfg"),
        "/etc/ansible/ansible.cfg",
    ]
    return next((file for file in files if os.access(file, os.R_OK)), None)
