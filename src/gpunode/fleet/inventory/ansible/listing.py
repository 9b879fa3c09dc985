"""An inventory's hosts, variables and groups, as Ansible's own `ansible-inventory` sees them."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gpunode.errors import GpunodeError

PROGRAM = "ansible-inventory"
ENVIRONMENT = {
    # By default a file that does not parse is a warning, and its hosts are missing.
    "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
    "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
    "ANSIBLE_INVENTORY_EXPORT": "false",
    "ANSIBLE_VERBOSITY": "0",
    "ANSIBLE_FORCE_COLOR": "false",
    "LC_ALL": "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8",  # It starts under no other encoding.
}
NOT_SOURCES = ("group_vars", "host_vars", "vars_plugins")


@dataclass(frozen=True)
class Listing:
    hosts: dict[str, dict[str, Any]]  # With the variables of their groups.
    groups: dict[str, list[str]]  # With the hosts of their children.


def list_inventory(path: Path) -> Listing:
    if not path.exists():
        raise GpunodeError(f"there is no inventory {path}")
    _refuse_programs_in(path)
    command = [_program(), f"--inventory={path.absolute()}", "--list"]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=os.environ | ENVIRONMENT
    )
    stderr = done.stderr.decode(errors="replace")
    if done.returncode or "[WARNING]: Skipping" in stderr:
        raise GpunodeError(_cause(path, stderr, has_failed=bool(done.returncode)))
    try:
        return _listing(json.loads(done.stdout))
    except (ValueError, KeyError):
        raise GpunodeError(f"{command[0]} printed something other than an inventory") from None


def _program() -> str:
    """Find `ansible-inventory`. Our extra's comes first: under pipx or `uv tool` it is not on PATH."""
    if program := shutil.which(PROGRAM, path=sysconfig.get_path("scripts")) or shutil.which(PROGRAM):
        return program
    raise GpunodeError(
        f"an Ansible inventory needs {PROGRAM}: put Ansible on PATH, or install gpunode with its extra "
        "`ansible`, as with `pip install '.[ansible]'` in its checkout"
    )


def _refuse_programs_in(directory: Path) -> None:
    """Raise if Ansible would run a program in `directory`, which may be an image meant for `--root`."""
    for parent, directories, files in os.walk(directory, followlinks=True):
        directories[:] = [name for name in directories if not (name in NOT_SOURCES or name.startswith("."))]
        for file in (Path(parent, name) for name in files if not name.startswith(".")):
            if is_program(file):
                raise GpunodeError(
                    f"Ansible would run the program {file}. To use a dynamic inventory, give the program "
                    "itself as the TARGET. To work on a tree of files, use --root"
                )


def is_program(file: Path) -> bool:
    if not (file.is_file() and os.access(file, os.X_OK)):
        return False
    with file.open("rb") as opened:
        return opened.read(4).startswith((b"#!", b"\x7fELF"))


def _cause(path: Path, stderr: str, has_failed: bool) -> str:
    """Return why Ansible failed, but never in its own words, which quote the bad line and any password."""
    words = " ".join(stderr.split())
    if re.search(r"no vault secrets|Decryption failed|vault password file", words):
        return "Ansible cannot decrypt a vault file; set ANSIBLE_VAULT_PASSWORD_FILE to the password file"
    places = re.findall(r"(?:Origin:|Failed to parse) (/[^\s:]+(?::\d+)?)", stderr)
    place = f" at {places[-1]}" if places else ""
    problem = "cannot parse the inventory" if has_failed else "skips a part of the inventory"
    return f"Ansible {problem}{place}; `{PROGRAM} -i {shlex.quote(str(path))} --graph` says why"


def _listing(document: dict[str, Any]) -> Listing:
    variables = document.pop("_meta")["hostvars"]

    @cache
    def members(name: str) -> list[str]:
        group = document.get(name, {})
        inherited = [host for child in group.get("children", ()) for host in members(child)]
        # Ansible wraps the names that a script or a plugin gave, to mark them as not templates.
        listed = group.get("hosts", ())
        own = [host["__ansible_unsafe"] if isinstance(host, dict) else host for host in listed]
        return list(dict.fromkeys([*own, *inherited]))

    hosts = {name: variables.get(name, {}) for name in members("all")}
    return Listing(hosts, {name: members(name) for name in document})
