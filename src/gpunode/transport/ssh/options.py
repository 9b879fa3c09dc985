"""A host's SSH options, as `ssh -G` works them out."""

import hashlib
import os
import pwd
import re
import socket
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from gpunode.errors import HostError
from gpunode.transport.ssh import programs

Options = dict[str, Any]
USERS_FILE, SYSTEMS_FILE = "~/.ssh/config", "/etc/ssh/ssh_config"
PROXIES = ("proxycommand", "proxyjump")
NUMBERS = ("port", "connecttimeout", "serveraliveinterval", "requiredrsasize")
LISTS = ("identityfile", "certificatefile")
TEXTS = (
    *("hostname", "user", "forwardagent", "identityagent", *PROXIES),
    *("stricthostkeychecking", "hostkeyalias", "checkhostip", "hostkeyalgorithms", "casignaturealgorithms"),
    *("userknownhostsfile", "globalknownhostsfile", "knownhostscommand", "revokedhostkeys"),
)


@cache
def options_of(
    name: str, file: str | None = None, user: str | None = None, port: int | None = None
) -> Options:
    """`user` and `port` win over the files. An option that is `none` is left out."""
    if file or accounts_home() == os.path.expanduser("~"):
        return _asked(name, file and os.path.expanduser(file), user, port, file or USERS_FILE)
    # ssh goes by the account's home directory, but pyinfra's users expect $HOME to count.
    return _asked_of_copy(name, None, user, port)


def is_checking_set(name: str, file: str | None, user: str | None, port: int | None) -> bool:
    """Whether any file sets StrictHostKeyChecking. `ssh -G` prints `ask` also where none does."""
    options = _asked_of_copy(name, file, user, port, last_line="StrictHostKeyChecking accept-new")
    return bool(options["stricthostkeychecking"] != "accept-new")


def accounts_home() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        raise HostError(f"ssh cannot run as uid {os.getuid()}, which has no account here") from None


def _asked_of_copy(
    name: str, file: str | None, user: str | None, port: int | None, last_line: str = ""
) -> Options:
    path = Path(os.path.expanduser(file or USERS_FILE))
    rest = ["", "Match all", "" if file else f"Include {SYSTEMS_FILE}", last_line, ""]
    with tempfile.NamedTemporaryFile() as copy:
        try:
            copy.write((path.read_bytes() if path.is_file() else b"") + "\n".join(rest).encode())
        except OSError as error:
            raise HostError(f"{path} cannot be used: {error.strerror}") from None
        copy.flush()
        return _asked(name, copy.name, user, port, file or USERS_FILE)


def _asked(name: str, path: str | None, user: str | None, port: int | None, shown_as: str) -> Options:
    flags = (("-F", path), ("-l", user), ("-p", port))
    given = [word for flag, value in flags if value for word in (flag, str(value))]
    done = programs.run(["ssh", "-G", "-T", *given, "--", name])
    if done.returncode:
        said = programs.complaint(done).replace(path or shown_as, shown_as)
        raise HostError(f"{shown_as} cannot be used for {name}, says ssh: {said}")
    options: Options = {"host": name}
    for key, _, value in (line.partition(" ") for line in done.stdout.split("\n")):
        if key in LISTS:
            options.setdefault(key, []).append(value)
        elif key in NUMBERS and value.isdecimal():
            options[key] = int(value)
        elif key in TEXTS and (value != "none" or key in ("hostname", "user", "identityagent")):
            options[key] = value
    return options


def chosen_files(options: Options, key: str) -> list[str]:
    """The existing files of one of `LISTS`, unless they are only ssh's defaults."""
    given = options.get(key, [])
    if not given or given == options_of("any", os.devnull).get(key):
        return []
    return [path for one in given if os.path.isfile(path := os.path.expanduser(filled_in(one, options)))]


def filled_in(text: str, options: Options, **more: str) -> str:
    """Expands the `%` tokens, which `ssh -G` leaves in commands and in the names of keys."""
    local = socket.gethostname()
    tokens = {
        "%": "%",
        "d": os.path.expanduser("~"),
        "h": options["hostname"],
        "i": str(os.getuid()),
        "j": options.get("proxyjump", ""),
        "k": options.get("hostkeyalias", options["host"]),
        "L": local.partition(".")[0],
        "l": local,
        "n": options["host"],
        "p": str(options["port"]),
        "r": options["user"],
        "u": pwd.getpwuid(os.getuid()).pw_name,
        **more,
    }
    tokens["C"] = hashlib.sha1(os.fsencode("".join(tokens[one] for one in "lhpr"))).hexdigest()
    try:
        return re.sub(r"%(.)", lambda token: str(tokens[token[1]]), text)
    except KeyError as error:
        raise HostError(f"the SSH configuration has the unknown token %{error.args[0]}") from None


def proxy_of(options: Options) -> tuple[str, str] | None:
    return next(((kind, options[kind]) for kind in PROXIES if kind in options), None)
