"""Who asks for a change and with which release, for a host's history. It is a claim, and no proof."""

import getpass
import os
import socket
from collections.abc import Iterable

from gpunode.onhost.journal.logbook import LONGEST_NAME
from gpunode.onhost.protocol import Origin
from gpunode.resources import own_version

# Where a CI job finds the person who started it. The first is for any other system.
ACTOR_VARIABLES = ("GPUNODE_ACTOR", "GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")


def of_this_run(rules: Iterable[str]) -> Origin:
    actor = next(filter(None, map(os.environ.get, ACTOR_VARIABLES)), "")
    return {
        "user": _user()[:LONGEST_NAME],
        "controller": socket.gethostname()[:LONGEST_NAME],
        "actor": actor[:LONGEST_NAME],
        "version": own_version(),
        "rules": sorted(set(rules)),
    }


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container may run under a uid that has no name.
        return f"uid {os.getuid()}"
