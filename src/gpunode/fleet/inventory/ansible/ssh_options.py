"""The ssh program's arguments as pyinfra's data. pyinfra takes a jump host only from an SSH config file."""

import atexit
import getopt
import os
import re
import shlex
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from gpunode.errors import GpunodeError
from gpunode.transport.ssh.config import SYSTEMS_FILE

Option = tuple[str, str]  # The name in lower case, and the value.

FLAGS = {"-J": "proxyjump", "-F": "file", "-i": "identityfile", "-p": "port", "-l": "user"}
AS_DATA = {
    "identityfile": "ssh_key",
    "port": "ssh_port",
    "user": "ssh_user",
    "stricthostkeychecking": "ssh_strict_host_key_checking",
    "userknownhostsfile": "ssh_known_hosts_file",
}
PROXIES = ("proxyjump", "proxycommand")
IN_A_FILE = (*PROXIES, "identityagent", "identitiesonly", "serveraliveinterval")
# These flags and options change neither which host is reached nor who logs in.
TUNING_FLAGS = "ACqTx"
TUNING = (
    *("controlmaster", "controlpath", "controlpersist", "compression", "loglevel", "forwardagent"),
    *("connecttimeout", "connectionattempts", "serveralivecountmax", "tcpkeepalive"),
    *("batchmode", "preferredauthentications", "passwordauthentication", "gssapiauthentication"),
)
CHECKING = {"true": "yes", "false": "no"} | {word: word for word in ("yes", "no", "off", "ask", "accept-new")}


def parse(arguments: str) -> list[Option]:
    try:
        flags, rest = getopt.getopt(shlex.split(arguments), "o:J:F:i:p:l:" + TUNING_FLAGS)
    except getopt.GetoptError as error:
        raise ValueError(f"has a flag -{error.opt[:1]} that gpunode does not support") from None
    if rest:
        raise ValueError("has a word that belongs to no option")
    options = [_option(flag, value) for flag, value in flags if flag[1] not in TUNING_FLAGS]
    return [option for option in options if option[0] not in TUNING]


def _option(flag: str, value: str) -> Option:
    if flag in FLAGS:
        name = FLAGS[flag]
    else:
        name = value.replace("=", " ").strip().partition(" ")[0]
        value = re.sub(r'^"([^"]*)"$', r"\1", value.strip().removeprefix(name).lstrip(" ="))
        if name.lower() not in (*AS_DATA, *IN_A_FILE, *TUNING):
            raise ValueError(f"has the option {name}, which gpunode does not support")
    is_bad_port = name.lower() == "port" and not value.isdecimal()
    is_bad_checking = name.lower() == "stricthostkeychecking" and value.lower() not in CHECKING
    if not value or not value.isprintable() or is_bad_port or is_bad_checking:
        raise ValueError(f"has a bad value for {name}")
    if name.lower() == "userknownhostsfile" and re.search(r"[ %]", value):
        raise ValueError(f"has a list or a % token in {name}, but gpunode supports only a single file there")
    if name == "file" and not os.path.exists(os.path.expanduser(value)):
        raise ValueError(f"has -F {value}, but there is no such file")
    return name.lower(), value


def as_data(options: list[Option]) -> dict[str, Any]:
    return {AS_DATA[key]: _typed(key, value) for key, value in reversed(options) if key in AS_DATA}


def added_to(login: dict[str, Any], name: str, options: list[Option]) -> dict[str, Any]:
    """Return `login` with the options added, through a config file for those that pyinfra has no key for."""
    first = dict(reversed(options))  # As in ssh, the first value of an option holds.
    for proxy in [key for key in dict(options) if key in PROXIES][1:]:
        del first[proxy]
    data = as_data(options) | login
    own_file = os.path.abspath(os.path.expanduser(dict(options).get("file", "~/.ssh/config")))  # The last -F.
    if lines := {key: value for key, value in first.items() if key in IN_A_FILE}:
        address = data.get("ssh_hostname", name)
        hops = [hop.rpartition("@")[2].partition(":")[0] for hop in first.get("proxyjump", "").split(",")]
        if address in hops:
            raise GpunodeError("this host is its own jump host; exclude it with --limit")
        # A proxy's %p and %r are filled in from the file.
        lines |= {key: data[AS_DATA[key]] for key in ("port", "user") if AS_DATA[key] in data}
        usual_files = [own_file] if "file" in first else [own_file, SYSTEMS_FILE]
        data["ssh_config_file"] = _config_file(address, lines, usual_files)
    elif "file" in first:
        data["ssh_config_file"] = own_file
    return data


def _typed(key: str, value: str) -> str | int:
    if key == "stricthostkeychecking":
        return CHECKING[value.lower()]
    return int(value) if key == "port" else value


def _config_file(address: str, lines: dict[str, Any], usual_files: list[str]) -> str:
    """Write an SSH config file whose options precede the user's own, and apply to no jump host."""
    block = [f"Host {address}", *(f"  {key} {value}" for key, value in lines.items())]
    if not all(line.isprintable() for line in block):
        raise GpunodeError("the host name or the user name contains a control character")
    descriptor, path = tempfile.mkstemp(dir=_directory())
    with open(descriptor, "w", encoding="utf-8") as file:
        print(*block, "Host *", *(f'Include "{usual}"' for usual in usual_files), sep="\n", file=file)
    return path


@cache
def _directory() -> Path:
    directory = tempfile.mkdtemp(prefix="gpunode-ssh-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
