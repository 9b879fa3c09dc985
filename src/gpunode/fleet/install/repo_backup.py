"""Takes a repository's files back until a refresh has shown that they work.

One that cannot be reached or verified would fail the host's own updates from then on.
"""

import contextlib
import re
import shlex

from gpunode.errors import HostError
from gpunode.onhost.system.durable import STAGED
from gpunode.transport.base import Transport
from gpunode.transport.script import DIRECTORY, Result, must_succeed

REPOSITORY_FILE = re.compile(
    r"/etc/(apt/(sources\.list\.d|keyrings|auth\.conf\.d)|yum\.repos\.d|pki/rpm-gpg|zypp/\w+\.d)/"
)
OUR_APT_LISTS = "/etc/apt/sources.list.d/gpunode-*.list"


class NewSources:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._copies: dict[str, str] = {}

    def keep(self, path: str) -> None:
        """Before `path` is written. The copy stays on the host, since it may hold a login."""
        if not REPOSITORY_FILE.match(path) or path in self._copies:
            return
        copy, quoted = f"{DIRECTORY}/before.{len(self._copies)}", shlex.quote(path)
        must_succeed(self._transport.run_script(f"rm -f {copy}; [ ! -e {quoted} ] || cp -p {quoted} {copy}"))
        self._copies[path] = copy

    def accept(self) -> None:
        self._copies.clear()

    def take_back(self, fence: str) -> list[str]:
        """The paths that are as before again."""
        copies, self._copies = self._copies, {}
        script = "".join(_restoring(path, copy) for path, copy in reversed(copies.items()))
        with contextlib.suppress(HostError):
            if copies:
                restored = self._transport.run_script(f"{fence}set -e\n{script}").output.splitlines()
                return [path for path in copies if path in restored]
        return []


def _restoring(path: str, copy: str) -> str:
    place, staged = shlex.quote(path), shlex.quote(path + STAGED)
    return (
        f"if [ -e {copy} ]; then cp -p {copy} {staged}; sync {staged}; mv {staged} {place}; echo {place}\n"
        f"elif [ -e {place} ]; then rm {place}; echo {place}; fi\n"
    )


def unreached(refresh: Result) -> list[str]:
    """apt only warns of a repository that it cannot read, and then goes by its old list, or by none."""
    return re.findall(r"(?m)^W: Failed to fetch .*", refresh.output)


def names_ours(transport: Transport, warnings: list[str]) -> bool:
    entries = transport.run_script(f"cat {OUR_APT_LISTS}").output
    urls = re.findall(r"(?m)^deb .*?(\w+://[^\s$]+)", entries)
    return any(f" {url.rstrip('/')}/" in warning for url in urls for warning in warnings)
