"""The configuration that ssh gets: the user's own, and a few lines after it. Only ssh itself reads it."""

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
NO_LOCALE = "SendEnv -LANG -LC_*"  # Or sudo and others would answer in the controller's language.
USUAL_KEYS = ("id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk")


@cache
def file_for(given: str | None, last_lines: str = "") -> str:
    """Return a file for `ssh -F` that holds the `given` file, or the usual two, and then `last_lines`."""
    path = Path(os.path.expanduser(given or USERS_FILE))
    try:
        # An Include would refuse a given file that others may write, which -F accepts.
        own = path.read_bytes() if given else os.fsencode(f'Include "{path}"\nInclude {SYSTEMS_FILE}')
    except OSError as error:
        raise HostError(f"{path} cannot be used: {error.strerror}") from None
    whole = workspace.new_path(".config")
    # ssh finds the account's keys by itself, unless others are named.
    keys = [home / name for home in homes() for name in USUAL_KEYS] if len(homes()) > 1 else []
    identities = [f'IdentityFile "{key}"' for key in keys if key.exists()]
    added = ["", "Match all", NO_LOCALE, *identities, last_lines, ""]
    whole.write_bytes(own + os.fsencode("\n".join(added)))
    return str(whole)


@cache
def homes() -> list[Path]:
    """Return the `.ssh` of $HOME, as pyinfra's users expect, and then of the account, which ssh goes by."""
    try:
        accounts = Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")
    except KeyError:
        raise HostError(f"ssh cannot run as uid {os.getuid()}, which has no account here") from None
    own = Path.home() / ".ssh"
    return [own, accounts] if own != accounts and own.is_dir() else [accounts]


def resolve(name: str, file: str | None, flags: Sequence[str], last_lines: str = "") -> Options:
    """Return the options that ssh would use for a host, as `ssh -G` works them out."""
    whole, shown = file_for(file, last_lines), file or USERS_FILE
    capture = run_openssh(["ssh", "-G", "-T", "-F", whole, *flags, "--", name])
    if capture.status:
        said = " ".join(capture.stderr_tail().replace(whole, shown).split())
        raise HostError(f"ssh cannot use {shown} for {name}: {said}")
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
        process.close()
        errors.unlink(missing_ok=True)
    return capture


def as_value(paths: Sequence[str]) -> str:
    """Return paths as the value of an option, in which spaces and percent signs stay what they are."""
    return " ".join('"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", path).replace("%", "%%")) for path in paths)
