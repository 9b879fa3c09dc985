from collections.abc import Iterator

from packaging.version import Version

from gpunode.model.host_state import HostState
from gpunode.rules.containers import helpers as running
from gpunode.rules.rule import Fault, Rule

# From this release, the hook leaves alone a file that is already there.
FIXED = Version("1.12.0")


def check(host: HostState) -> Iterator[Fault]:
    unknown = []
    for container in running.containers(host):
        if not (container.mounts_host_run and container.has_legacy_hook and container.libraries):
            continue
        toolkit = running.toolkit_of(host, container)
        if toolkit is None or toolkit.version is None:
            unknown.append(f"the version of the toolkit that started {container.name} is not known")
        elif toolkit.version < FIXED:
            yield Fault(
                f"{container.name} mounts the host's /run, which the legacy hook of toolkit "
                f"{toolkit.version} cannot handle.",
                "Mount only the directory under /run that the container needs.",
            )
    running.require_no_gaps(unknown)


RULE = Rule(
    id="host-run-mounted",
    severity="warning",
    meaning="A GPU container mounts the host's `/run`, so the hook of a toolkit before 1.12 fails on the "
    "socket of nvidia-persistenced.",
    breaks="The container cannot start again while nvidia-persistenced runs.",
    sign="The same container starts without its mount of `/run` or `/var/run`.",
    remedy="Mount only the directory under `/run` that the container needs, or upgrade the toolkit.",
    avoid="Stopping nvidia-persistenced, which makes every GPU program slow to start.",
    symptoms=("nvidia-persistenced/socket: no such device or address",),
    needs="driver",
    check=check,
)
