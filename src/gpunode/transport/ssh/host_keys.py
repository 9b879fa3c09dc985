"""Chooses the options by which ssh checks a host's key. Whatever is set, a changed key is refused."""

import os
import re
from functools import cache
from pathlib import Path

from gpunode.transport.ssh import config, workspace
from gpunode.transport.ssh.config import Options
from gpunode.transport.ssh.destination import Destination

AUTHORITY = b"@cert-authority"


def flags(destination: Destination, options: Options) -> list[str]:
    """Return the flags that fit the user's `StrictHostKeyChecking` to a run on many hosts."""
    checking, files = options["stricthostkeychecking"], _known_hosts_files(options)
    # pyinfra's default takes a new key. That is not meant for a host that should have a certificate.
    if checking == "ask" and _is_unset(destination) and not _has_authority(options, files):
        checking = "accept-new"
    if checking in ("true", "ask"):  # A fleet's logins run side by side, so nobody can be asked.
        checking = "yes"
    elif checking != "accept-new" or not files:
        # With `no`, ssh lets a changed key pass. So a new key goes into a file that lasts for this run.
        checking, files = "accept-new", [str(workspace.new_path(".known")), *files]
    return [
        f"-oStrictHostKeyChecking={checking}",
        f"-oUserKnownHostsFile={config.as_value(files or [os.devnull])}",
    ]


def _is_unset(destination: Destination) -> bool:
    """Return whether no line sets the option. `ssh -G` prints `ask` also then."""
    last_word = "Match final all\nStrictHostKeyChecking accept-new"  # ssh takes an option's first value.
    options = config.resolve(destination.name, destination.config_file, destination.flags, last_word)
    return options["stricthostkeychecking"] == "accept-new"


def _known_hosts_files(options: Options) -> list[str]:
    files = [
        file for file in _paths(options.get("userknownhostsfile", "")) if file not in ("", "none", os.devnull)
    ]
    usual = [str(home / name) for home in config.homes() for name in ("known_hosts", "known_hosts2")]
    return usual if files in (usual[:2], usual[-2:]) else files


def _has_authority(options: Options, own_files: list[str]) -> bool:
    name, port = options["hostname"], options["port"]
    names = [options["hostkeyalias"]] if "hostkeyalias" in options else [name, f"[{name}]:{port}"]
    files = filter(_names_an_authority, [*own_files, *_paths(options.get("globalknownhostsfile", "none"))])
    lookups = (config.run_openssh(["ssh-keygen", "-F", name, "-f", file]) for file in files for name in names)
    return any(AUTHORITY in found.streams["stdout"] for found in lookups)


@cache
def _names_an_authority(file: str) -> bool:
    """Whether `ssh-keygen` need be asked at all, which would cost a process for each host and file."""
    return os.path.isfile(file) and os.access(file, os.R_OK) and AUTHORITY in Path(file).read_bytes()


def _paths(listed: str) -> list[str]:
    """Split a list that `ssh -G` prints without quotes, where a space may also be part of a name."""
    paths: list[str] = []
    for piece in re.split(r" (?=[/~])", listed):
        are_several = not os.path.exists(piece) and any(map(os.path.isfile, piece.split()))
        paths += piece.split() if are_several else [piece]
    return list(map(os.path.expanduser, paths))
