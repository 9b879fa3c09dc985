"""The configuration that ssh gets: the user's own, then gpunode's defaults. Only ssh itself reads it."""

import os
import pwd
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gpunode.errors import HostError
from gpunode.transport.capture import CommandCapture
from gpunode.transport.process import Process
from gpunode.transport.ssh import workspace

Options = dict[str, str]  # As `ssh -G` prints them.

USERS_FILE, SYSTEMS_FILE = "~/.ssh/config", "/etc/ssh/ssh_config"
NO_OPENSSH = "gpunode needs OpenSSH's ssh and ssh-keygen on this machine; install the OpenSSH client"
# ssh takes the first value of an option, so these hold only where the user has set none.
DEFAULTS = ("StrictHostKeyChecking accept-new", "ServerAliveInterval 30", "ServerAliveCountMax 10")
USUAL_KEYS = ("id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk")


@cache
def file_for(given: str | None, defaults: tuple[str, ...] = DEFAULTS) -> str:
    """Return a file for `ssh -F` that holds the `given` file, or the usual two, and then `defaults`."""
    path = Path(os.path.expanduser(given or USERS_FILE))
    try:
        # An Include would refuse a given file that others may write, which -F accepts.
        own = path.read_bytes() if given else os.fsencode(f'Include "{path}"\nInclude {SYSTEMS_FILE}')
    except OSError as error:
        raise HostError(f"{path} cannot be used: {error.strerror}") from None
    whole = workspace.new_path(".config")
    whole.write_bytes(own + os.fsencode("\n".join(["", "Match all", *defaults, *_files_at_home(), ""])))
    return str(whole)


def _files_at_home() -> list[str]:
    """Return options that make $HOME count, as pyinfra's users expect. ssh goes by the account's home."""
    try:
        accounts = Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")
    except KeyError:
        raise HostError(f"ssh cannot run as uid {os.getuid()}, which has no account here") from None
    if (own := Path.home() / ".ssh") == accounts or not own.is_dir():
        return []
    known = (f'"{home / name}"' for home in (own, accounts) for name in ("known_hosts", "known_hosts2"))
    keys = (home / name for home in (own, accounts) for name in USUAL_KEYS)
    return [
        f"UserKnownHostsFile {' '.join(known)}",
        *(f'IdentityFile "{key}"' for key in keys if key.exists()),
    ]


def resolve(
    name: str, file: str | None, flags: Sequence[str], defaults: tuple[str, ...] = DEFAULTS
) -> Options:
    """Return the options that ssh would use for a host, as `ssh -G` works them out."""
    whole, shown = file_for(file, defaults), file or USERS_FILE
    capture = run_openssh(["ssh", "-G", "-T", "-F", whole, *flags, "--", name])
    if capture.status:
        said = " ".join(capture.stderr_tail().replace(whole, shown).split())
        raise HostError(f"{shown} cannot be used for {name}, says ssh: {said}")
    lines = os.fsdecode(bytes(capture.streams["stdout"])).splitlines()
    return {key: value for key, _, value in (line.partition(" ") for line in lines)}


def run_openssh(command: Sequence[str]) -> CommandCapture:
    """Run one of OpenSSH's programs on the controller, and return what it printed."""
    errors, capture = workspace.new_path(".log"), CommandCapture()
    try:
        process = Process(command, stderr=str(errors))
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        raise HostError(NO_OPENSSH if is_missing else f"{command[0]} cannot be run: {error}") from None
    try:
        process.close_pipes("stdin")
        capture.has_started = True
        while chunk := process.read("stdout"):
            capture.add("stdout", chunk)
        capture.status = process.wait()
        capture.add("stderr", errors.read_bytes())
    finally:
        process.stop()
        errors.unlink(missing_ok=True)
    return capture


def as_value(paths: Sequence[str]) -> str:
    """Return paths as the value of an option, in which spaces and percent signs stay what they are."""
    return " ".join('"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", path).replace("%", "%%")) for path in paths)
