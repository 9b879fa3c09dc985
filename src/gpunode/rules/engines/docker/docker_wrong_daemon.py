from collections.abc import Iterator

from gpunode.model.engine import NVIDIA
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.reads import Reads
from gpunode.onhost.engines.docker_api import CONFIG
from gpunode.rules.rule import Fault, NotCheckedError, Rule

DESKTOP = "/opt/docker-desktop/bin/com.docker.backend"
ROOTLESS = (
    "As that user, run `nvidia-ctk runtime configure --runtime=docker "
    "--config=$HOME/.config/docker/daemon.json` and `systemctl --user restart docker`. It needs CDI, or "
    "no-cgroups = true, which in the toolkit's shared file takes the GPUs from rootful containers. "
    "`docker context show` tells which daemon a client uses."
)
SNAP = (
    "The snap sets the runtime up itself: see `snap logs docker.nvidia-container-toolkit` and "
    "`snap get docker nvidia-support`, and run containers with --runtime=nvidia."
)


def check(host: HostState) -> Iterator[Fault]:
    for engine in (engine for engine in host.engines_without_pods if isinstance(engine, Docker)):
        if engine.process and engine.is_rootless:
            evidence = f"User {engine.process.uid} runs a rootless dockerd, which does not read {CONFIG}."
            breaks = "That user's containers get no GPU unless their own daemon is set up for it."
            yield Fault(f"{evidence} It is neither checked nor changed.", ROOTLESS, breaks=breaks)
        elif host.engines_of(Docker):
            yield Fault(
                "Docker is installed both as a snap and natively, and the last to start takes the socket. "
                "Only the native one is configured.",
                "Keep one. Move your images and volumes first: removing either deletes its own.",
                breaks="Whenever the snap has the socket, containers run without the native Docker's "
                "settings.",
            )
        elif engine.live and NVIDIA not in engine.live.handlers:
            evidence = f"Docker is the snap, which has no nvidia runtime and does not read {CONFIG}."
            yield Fault(evidence, SNAP, severity="error", breaks="No container gets a GPU.")
        else:
            evidence = f"Docker is the snap, which reads neither {CONFIG} nor the host's toolkit."
            evidence += " No container of it is checked."
            yield Fault(evidence, SNAP, severity="advice", breaks="Nothing that gpunode can see.")
    if host.snapshot.changed_at(DESKTOP) is not None:
        yield Fault(
            "Docker Desktop is installed. It points its user's client at a virtual machine that has no GPU.",
            "As that user, run `docker context use default`, and quit Docker Desktop, which sets it back.",
        )
    if not host.snapshot.live:
        raise NotCheckedError("a tree of files does not show which daemons run")


RULE = Rule(
    id="docker-wrong-daemon",
    severity="warning",
    meaning="Docker Desktop, or a rootless or snap dockerd, is in use, which the host's Docker settings do "
    "not reach.",
    breaks="Containers of that daemon get no GPU, however right `/etc/docker/daemon.json` is.",
    sign="It works only with sudo, or until the next boot. `docker context show` differs between you and "
    "root, or `snap list docker` succeeds.",
    remedy="`docker context use default`, or keep one installation and configure that one.",
    avoid="Removing `/var/lib/docker` to reinstall: all images and volumes go with it.",
    symptoms=(
        "load library failed: libnvidia-ml.so.1",
        "load library failed: libnvidia-ml.so.1: cannot open shared object file",
        "unknown or invalid runtime name: nvidia",
        "Unknown runtime specified nvidia",
        "could not select device driver*with capabilities: [[*gpu",
        "failed to fulfil mount request: open /usr/lib/wsl/lib/libdxcore.so",
    ),
    hints=(
        "Docker Desktop",
        "desktop-linux",
        "rootless",
        "snap/docker",
        "snap/bin/docker",
        "snap.docker",
        "snap install docker",
        "docker snap",
        "docker/desktop",
        "linuxkit",
        "works with sudo",
    ),
    check=check,
    parts=("runtime",),
    reads=Reads(paths=(("stamp", DESKTOP),)),
)
