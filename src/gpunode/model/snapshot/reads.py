"""What the collector should read, as data."""

from dataclasses import dataclass
from typing import Literal

# The path of `failures` is the words of an error that may leave the host. A base-spec is containerd's.
# A `stamp` is the time of a path's last change. Every file and listed directory gets one unasked.
# A version is a program that is also run with `--version`. A cdi-spec is the command that prints one.
# The base, whose path is `/`, is the part of the snapshot of that name.
# A store is where an engine lists its containers: a directory, or a CRI socket.
Kind = Literal[
    "file",
    "program",
    "failures",
    "base-spec",
    "socket",
    "docker-socket",
    "crio-socket",
    "docker-verdict",
    "driver-root",
    "stamp",
    "version",
    "cdi-spec",
    "base",
    "docker-store",
    "podman-store",
    "pod-store",
]
Path = tuple[Kind, str]


@dataclass(frozen=True)
class PrefetchHint:
    """A guess at more paths, so that one remote command is enough. A miss costs a second read.

    `pattern` is searched in all that its group reads; flags, variables and each process's
    `unit` appear as `name=value` lines.
    Its one group, or each match of `each` within that, fills the `{}` of `paths`.
    """

    pattern: str
    paths: tuple[Path, ...]
    each: str = ""


@dataclass(frozen=True)
class Reads:
    paths: tuple[Path, ...] = ()  # A file's path may hold `*`.
    units: tuple[str, ...] = ()
    processes: str = ""  # A pattern for process names; their units are read too.
    # The only flags and variables of those that leave the host. `name+` gives each value of a repeated
    # flag on a line, and `*` the mere presence of every other long flag.
    flags: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    unshown: tuple[str, ...] = ()  # Flags and variables of which only the presence leaves, or `false`.
    versions: tuple[str, ...] = ()  # Programs to run with `--version`, or with the words after the name.
    prefetch: tuple[PrefetchHint, ...] = ()


class NotCollectedError(Exception):
    """The snapshot lacks a path, so it cannot say whether the path exists."""

    def __init__(self, kind: Kind, path: str) -> None:
        super().__init__(f"the snapshot does not cover {path}")
        self.wanted: Path = (kind, path)
