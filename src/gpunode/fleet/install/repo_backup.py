"""Backups of a repository's files, kept until a refresh has shown that the new files work.

A repository that cannot be reached or verified would fail the host's own updates from then on.
"""

import contextlib
import posixpath
import re
import shlex

from gpunode.errors import HostError
from gpunode.onhost.change.own_files import RPM_KEYS
from gpunode.onhost.system.durable import STAGED
from gpunode.plan.bootstrap.actions import Fetch
from gpunode.transport.base import Transport
from gpunode.transport.script import DIRECTORY, Result, must_succeed

REPOSITORY_FILE = re.compile(
    r"/etc/(apt/(sources\.list\.d|keyrings|auth\.conf\.d)|yum\.repos\.d|pki/rpm-gpg|zypp/\w+\.d)/"
)
OUR_APT_LISTS = "/etc/apt/sources.list.d/gpunode-*.list"


class RepoBackup:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._copies: dict[str, str] = {}
        self._new_keys: list[str] = []

    def save(self, path: str) -> None:
        """Back up `path` before it is written. The copy stays on the host, since it may hold a login."""
        if not REPOSITORY_FILE.match(path) or path in self._copies:
            return
        copy, quoted = f"{DIRECTORY}/before.{len(self._copies)}", shlex.quote(path)
        must_succeed(self._transport.run_script(f"rm -f {copy}; [ ! -e {quoted} ] || cp -p {quoted} {copy}"))
        self._copies[path] = copy

    def note_new_keys(self, key: Fetch) -> None:
        """Note which of a file's keys rpm lacks. A restore takes those out of rpm again."""
        for fingerprint in key.fingerprints if key.path.startswith(RPM_KEYS) else ():
            name = f"gpg-pubkey-{fingerprint[-8:].lower()}"
            answer = self._transport.run_script(f"LC_ALL=C rpm -q {shlex.quote(name)} 2>&1").output
            if answer.strip() == f"package {name} is not installed":
                self._new_keys.append(name)

    def discard(self) -> None:
        self._copies, self._new_keys = {}, []

    def restore(self, fence: str) -> list[str]:
        """Put the saved files back, and return the paths that were restored."""
        copies, keys = self._copies, self._new_keys
        self.discard()
        script = "".join(_restore_script(path, copy) for path, copy in reversed(copies.items()))
        script += "".join(f"rpm --erase {shlex.quote(key)} || true\n" for key in keys)  # It may not be there.
        with contextlib.suppress(HostError):
            if copies:
                restored = self._transport.run_script(f"{fence}set -e\n{script}").output.splitlines()
                return [path for path in copies if path in restored]
        return []


def _restore_script(path: str, copy: str) -> str:
    target, staged = shlex.quote(path), shlex.quote(path + STAGED)
    return (
        f"if [ -e {copy} ]; then cp -p {copy} {staged}; sync {staged}; mv {staged} {target}; echo {target}\n"
        f"elif [ -e {target} ]; then rm {target}; echo {target}; fi\n"
        f"sync {shlex.quote(posixpath.dirname(path))} 2>/dev/null || true\n"  # The directory may be absent.
    )


def fetch_warnings(refresh: Result) -> list[str]:
    """Return apt's warnings of unreadable repositories. It goes on with their old lists, or with none."""
    return re.findall(r"(?m)^W: Failed to fetch .*", refresh.output)


def names_our_repository(transport: Transport, warnings: list[str]) -> bool:
    entries = transport.run_script(f"cat {OUR_APT_LISTS}").output
    urls = re.findall(r"(?m)^deb .*?(\w+://[^\s$]+)", entries)
    return any(f" {url.rstrip('/')}/" in warning for url in urls for warning in warnings)
