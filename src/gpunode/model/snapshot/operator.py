"""The GPU Operator's part of a snapshot. Times are by the host's clock."""

# ruff: noqa: RUF012  # pydantic copies each default.

import posixpath

from gpunode.model.snapshot.record import Record


class LockHolder(Record):
    """The process that holds the pid file of the driver or of the toolkit's installer."""

    started: float
    switches: dict[str, str] = {}  # Variables of its environment.
    paths: dict[str, str] = {}  # Those that name a file, with the host's name for it.
    aliases: dict[str, list[str]] = {}  # Other names of those files, through a link or a bind mount.
    absent: list[str] = []  # Those of these files that do not exist.


class OperatorPod(Record):
    namespace: str
    name: str
    created: float
    last_start: float  # Of any of its containers.
    restarts: int = 0  # Reboots count too.
    previous_start: float | None = None  # Of the container that has restarted most, if its log shows it.
    logs: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class OperatorTraces(Record):
    now: float
    booted: float
    holders: dict[str, LockHolder] = {}  # By part.
    pods: list[OperatorPod] = []  # Those that the kubelet has been given, running or not.
    marks: dict[str, float] = {}  # When the status files and their directories last changed.
    plugin_roots: list[str] = []
    binary_users: dict[str, list[str]] = {}  # The pods that each of the Operator's binaries has started.

    @property
    def toolkit_directory(self) -> str:
        """The directory that the running installer was told to install into, or empty."""
        switches = self.holders["toolkit"].switches if "toolkit" in self.holders else {}
        root = switches.get("TOOLKIT_INSTALL_DIR") or switches.get("ROOT") or ""
        return posixpath.normpath(f"{root}/toolkit") if root.startswith("/") else ""
