"""Runs the probe through `podman run`, with all of Podman's state in a directory that is then removed."""

from typing import Any, Callable, Dict, List

from ..engines.unix_grpc import Refused
from ..system import commands
from . import directories
from .container_bundle import COMMAND, SECONDS, Bundle

API = "podman"
FIRST_WITH_CDI = (4, 1)
# Every Podman shares the locks in /dev/shm, and leaves mounts and caches outside its own directories.
ISOLATE = """
for name in /dev/shm /var/lib/containers; do
    [ ! -d $name ] || { mkdir -p "$0$name" && mount --bind "$0$name" $name; } || exit
done
exec "$@"
"""


def _command(program: str, directory: str) -> List[str]:
    """Return a Podman command that has the user's configuration, but none of the user's storage."""
    return [
        *("unshare", "--mount", "--propagation=slave", "sh", "-c", ISOLATE, directory, program),
        *(f"--{name}={directory}/{name}" for name in ("root", "runroot", "tmpdir")),
        *("--storage-driver=vfs", "--events-backend=none"),
    ]


def run(bundle: Bundle, engine: Dict[str, Any], name: str, result: Dict[str, Any]) -> str:
    """Run the test container, and return what it printed."""
    podman = _command(result["binary"], bundle.directory)
    directories.note_removal(bundle.directory, podman, {}, "rm")
    argv = [
        *podman,
        *("run", "--rm", "--name=" + bundle.name, "--network=none", "--log-driver=none"),
        *("--cap-drop=all", "--security-opt=no-new-privileges", "--security-opt=label=disable"),
        *("--cap-add=" + capability for capability in bundle.capabilities),
        *("--volume={}:{}:ro".format(*mount) for mount in bundle.mounts),
        *("--env=" + variable for variable in bundle.variables),
        *("--device=" + device for device in bundle.cdi_devices),
        *("--rootfs", bundle.rootfs, *COMMAND),
    ]
    outcome = commands.run(argv, SECONDS)
    if not outcome.output:
        raise Refused(outcome.stderr_tail())
    return outcome.output + outcome.errors


def remove(address: str, engine: Dict[str, Any], is_wanted: Callable[[str], bool]) -> None:
    """Do nothing: a test container leaves nothing in the user's Podman."""
