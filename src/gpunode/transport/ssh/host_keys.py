"""Whether a server is the one that was meant. Whatever is set, a key that has changed is refused."""

import os
import re
import shlex
import socket
from collections.abc import Iterable
from typing import NamedTuple

from paramiko import MissingHostKeyPolicy, PKey, RSAKey, SSHClient, SSHException

from gpunode.errors import HostError
from gpunode.transport.ssh import certificates, known_hosts, programs
from gpunode.transport.ssh.certificates import Certificate
from gpunode.transport.ssh.known_hosts import AUTHORITY, PLAIN, REVOKED, Entry, Key
from gpunode.transport.ssh.options import accounts_home, filled_in, is_checking_set, options_of, proxy_of

# A fleet's logins run side by side, so nobody can be asked.
REFUSING, ACCEPTING = ("yes", "true", "ask"), ("accept-new", "no", "off", "false")


class Login(NamedTuple):
    name: str
    file: str | None = None
    user: str | None = None
    port: int | None = None


# A host is connected again for its wave and after a reboot, and its key may be in no file.
_first_seen: dict[tuple[Login, object], Key] = {}


class HostKeyCheck(MissingHostKeyPolicy):
    """paramiko is given no keys, so that it brings each one here."""

    def __init__(self, login: Login, checking: str | None, file: str | None, route: object = ()) -> None:
        """`checking` and `file` are the inventory's. `route` tells apart the jump hosts of one name."""
        self._login, self._route = login, route
        self._options = options = options_of(*login)
        self._checking = str(checking or options["stricthostkeychecking"]).lower()
        self._may_be_unset = not checking and self._checking == "ask"
        if self._checking not in (*REFUSING, *ACCEPTING):
            raise HostError(f"StrictHostKeyChecking takes yes, accept-new or no, and not {self._checking}")
        self._bare_name = str(options.get("hostkeyalias", options["hostname"])).lower()
        self._name = self._bare_name if "hostkeyalias" in options else self._with_port(self._bare_name)
        own = [os.path.expanduser(file)] if file else _paths(options.get("userknownhostsfile", os.devnull))
        self._files = [*own, *_paths(options.get("globalknownhostsfile", os.devnull))]
        self._known = self._entries(self._name)
        if self._name != self._bare_name and not _with(self._known, PLAIN):
            self._without_port = self._entries(self._bare_name)
        else:
            self._without_port = []

    def _with_port(self, address: str) -> str:
        return address if self._options["port"] == 22 else f"[{address}]:{self._options['port']}"

    def _entries(self, name: str) -> list[Entry]:
        return [*known_hosts.entries(name, self._files), *self._from_command(name)]

    def _from_command(self, name: str, key: PKey | None = None) -> list[Entry]:
        if not (command := self._options.get("knownhostscommand")):
            return []
        about = {"I": "ORDER", "t": "NONE", "K": "NONE", "f": "NONE"}
        if key:
            about = {"I": "HOSTNAME", "t": key.get_name(), "K": key.get_base64(), "f": key.fingerprint}
        words = [filled_in(word, self._options, H=name, **about) for word in shlex.split(command)]
        done = programs.run([os.path.expandvars(word) for word in words])
        if done.returncode:
            raise HostError(f"its KnownHostsCommand failed: {programs.complaint(done)}")
        return known_hosts.entries_in(done.stdout, name, "the output of KnownHostsCommand")

    def algorithms(self, supported: Iterable[str]) -> list[str]:
        """Those to ask for. A server shows only one of its keys, which should be one that can be checked."""
        markers = {entry.marker for entry in (*self._known, *self._without_port)}
        kinds = {key.kind for key in _with(self._known, PLAIN)}
        permitted = self._options["hostkeyalgorithms"].split(",")
        wants_certificate = bool(markers - {PLAIN}) or "revokedhostkeys" in self._options

        def rank(algorithm: str) -> tuple[bool, bool]:
            plain = algorithm.removesuffix(certificates.SUFFIX)
            is_certificate, kind = plain != algorithm, re.sub(r"^rsa-sha2-\d+$", "ssh-rsa", plain)
            can_be_checked = kind in kinds or (is_certificate and AUTHORITY in markers)
            return not can_be_checked, is_certificate != wants_certificate

        return sorted((one for one in supported if one in permitted), key=rank)

    def missing_host_key(self, client: SSHClient, hostname: str, key: PKey) -> None:
        shown, name = Key(key.get_name(), key.get_base64()), self._name
        certificate = Certificate(key.public_blob) if key.public_blob else None
        known = [*self._known, *self._from_command(name, key)]
        self._refuse_revoked(known, shown, certificate)
        if isinstance(key, RSAKey) and key.get_bits() < self._options.get("requiredrsasize", 1024):
            raise SSHException(f"Host key for {name} is shorter than RequiredRSASize permits")
        doubt = None
        if authorities := _with([*known, *self._without_port], AUTHORITY):
            if not certificate or certificate.authority not in authorities:
                doubt = f"it has no certificate from the authority in {next(iter(authorities.values()))}"
            elif objection := certificate.objection(
                self._bare_name, self._options["casignaturealgorithms"].split(",")
            ):
                doubt = f"its certificate {objection}"
            else:
                return
        _refuse_changed(name, shown, known)
        self._refuse_changed_address(client, shown)
        if shown not in _with([*known, *self._without_port], PLAIN):
            self._take_new(shown, doubt)

    def _refuse_revoked(self, known: list[Entry], shown: Key, certificate: Certificate | None) -> None:
        keys = [shown, certificate.key, certificate.authority] if certificate else [shown]
        revoked = _with([*known, *self._without_port], REVOKED)
        if file := self._options.get("revokedhostkeys"):
            file = os.path.expanduser(filled_in(file, self._options))
            revoked |= {key: file for key in keys if known_hosts.is_revoked_in(file, key)}
        if places := [revoked[key] for key in keys if key in revoked]:
            raise SSHException(f"Host key for {self._name} is revoked in {places[0]}")

    def _refuse_changed_address(self, client: SSHClient, shown: Key) -> None:
        if self._options["checkhostip"] != "yes" or proxy_of(self._options):
            return
        transport = client.get_transport()
        if transport and isinstance(transport.sock, socket.socket):
            address = self._with_port(transport.sock.getpeername()[0])
            if self._checking in REFUSING or self._checking == "accept-new":
                _refuse_changed(address, shown, self._entries(address))

    def _take_new(self, shown: Key, doubt: str | None) -> None:
        name, checking = self._name, self._checking
        # pyinfra's default takes a new key. That is not meant for a host that should have a certificate.
        if self._may_be_unset and not doubt and not is_checking_set(*self._login):
            checking = "accept-new"
        if checking in REFUSING:
            why = doubt or "StrictHostKeyChecking forbids a new one"
            raise SSHException(f"No host key for {name} is known, and {why}")
        if _first_seen.setdefault((self._login, self._route), shown) != shown:
            raise SSHException(f"Host key for {name} does not match the one that it had earlier in this run")
        if checking == "accept-new":
            # Another login to the same name may have written its key meanwhile.
            _refuse_changed(name, shown, known_hosts.entries(name, self._files))
            known_hosts.add(self._files[0], name, shown)


def _with(entries: Iterable[Entry], marker: str) -> dict[Key, str]:
    return {entry.key: entry.place for entry in entries if entry.marker == marker}


def _refuse_changed(name: str, shown: Key, entries: list[Entry]) -> None:
    if (keys := _with(entries, PLAIN)) and shown not in keys:
        raise SSHException(f"Host key for {name} does not match the one in {next(iter(keys.values()))}")


def _paths(listed: str) -> list[str]:
    """`ssh -G` prints them without quotes, so a space may part two of them or be part of one."""
    paths: list[str] = []
    for piece in re.split(r" (?=[/~])", listed):
        are_several = not os.path.exists(piece) and any(map(os.path.isfile, piece.split()))
        paths += piece.split() if are_several else [piece]
    # ssh has expanded `~` to the account's home directory. Where $HOME is another, both count.
    accounts, own = os.path.join(accounts_home(), ".ssh/"), os.path.expanduser("~/.ssh/")
    at_home = [own + path.removeprefix(accounts) if path.startswith(accounts) else path for path in paths]
    return list(dict.fromkeys(map(os.path.expanduser, [*at_home, *paths])))
