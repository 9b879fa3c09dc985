"""The one interface through which gpunode reaches a host."""

from abc import ABC, abstractmethod

from gpunode.errors import RefusalError
from gpunode.onhost.protocol import Reply, Request
from gpunode.transport.script import Result

# The host keeps its own, shorter deadlines; this is for a connection that has died.
READ_SECONDS = 300
ANSWER_SECONDS = 20  # For a script that only shows whether the host is still there.


class Transport(ABC):
    """Carries requests and scripts to one host. Every method raises `HostError` when that fails."""

    is_live = True  # False for a tree of files or a saved snapshot.
    node = ""  # The Node that the host is reached through, if any. Its cluster is then known with no setting.
    is_awaited = "echo"  # As `Shell.is_awaited`.
    lock_tokens: tuple[str, ...] = ()  # Of the runs whose lock on the host does not keep out our requests.

    @abstractmethod
    def request(self, request: Request) -> Reply:
        """Have `onhost` answer a request, and return its reply."""

    def run_script(self, script: str, seconds: int | None = READ_SECONDS) -> Result:
        """Run a shell script as root, which needs no Python on the host."""
        raise RefusalError("only a live host can run a script")

    def default_runtime_error(self) -> str:
        """Return why the way to the host could not go through its default runtime, if it could not."""
        return ""

    def reconnect(self) -> None:
        """Drop the connection and log in again, as after a reboot."""
        raise RefusalError("only a live host has a connection")
