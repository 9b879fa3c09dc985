from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        if engine.is_down:
            state = f"{engine.unit_name} is {engine.unit.active}, and " if engine.unit else ""
            yield Fault(
                f"{state}{engine.socket} gives no status: {host.snapshot.cri(engine.address).error}.",
                f"See why with `journalctl -u {engine.unit_name}`, and start it. "
                "gpunode restarts an engine only to make a change.",
            )


RULE = Rule(
    id="runtime-not-running",
    severity="error",
    meaning="The engine's socket does not answer, so it runs no new pod.",
    breaks="No container starts or stops, and a kubelet's Node goes NotReady.",
    sign="`systemctl status` of the engine shows it stopped or failed, and its journal says why.",
    remedy="Fix what the journal names, and start it.",
    avoid="Deleting its state directory or its config to get it up: images, volumes and settings go.",
    vague_symptoms=(
        "dial unix /*/containerd/containerd.sock: connect: no such file or directory",
        "dial unix /*/containerd/containerd.sock: connect: connection refused",
        "crio.sock: connect: no such file or directory",
        "crio.sock: connect: connection refused",
        "Cannot connect to the Docker daemon at unix:///var/run/docker.sock",
    ),
    check=check,
    needs="host",
    parts=("runtime",),
)
