"""Chooses the options by which ssh checks a host's key. Whatever is set, a changed key is refused."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from gpunode.transport.ssh import config, workspace
from gpunode.transport.ssh.config import Options

AUTHORITY = b"@cert-authority"
STRICT = ["-oStrictHostKeyChecking=yes"]


def flags(options: Options, is_checking_set: Callable[[], bool]) -> list[str]:
    """Return the flags that tighten the user's `StrictHostKeyChecking` for a run on many hosts."""
    checking, files = options["stricthostkeychecking"], _paths(options.get("userknownhostsfile", "none"))
    if checking in ("true", "ask"):  # A fleet's logins run side by side, so nobody can be asked.
        return STRICT
    # pyinfra's default takes a new key. That is not meant for a host that should have a certificate.
    if checking == "accept-new" and _has_authority(options, files) and not is_checking_set():
        return STRICT
    if checking == "accept-new" and files[0] not in ("none", os.devnull):
        return []
    # With `no`, ssh itself lets a changed key pass. So a new key goes into a file that lasts for this run.
    files = [str(workspace.new_path(".known")), *(file for file in files if file != "none")]
    return ["-oStrictHostKeyChecking=accept-new", f"-oUserKnownHostsFile={config.as_value(files)}"]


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
