"""Pods, started through CRI as the kubelet starts them."""

import atexit
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lab.cache.cri_api import cri_descriptors
from lab.cache.pod_image import POD_IMAGE, POD_IMAGE_NAMES
from lab.commands import LabError
from lab.disk import LAB_FOLDER
from lab.machine import Machine

# Kept between pods, since starting one costs nearly as much as the pod.
_idle_kubelets: list[subprocess.Popen[str]] = []


@dataclass(frozen=True)
class Pod:
    argv: Sequence[str]
    handler: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    devices: Sequence[str] = ()
    # PATH mounts /dev/null there, which is how a GPU is asked for by volume mount. SOURCE:PATH mounts SOURCE.
    mounts: Sequence[str] = ()
    granted: Sequence[str] = ()  # The UUIDs that the kubelet's checkpoint allots to it.
    containers: int = 1  # All alike. Only CRI starts more than the first, whose outcome is the pod's.


def import_image(machine: Machine, socket: str) -> None:
    machine.must("ctr", "--address", socket, "-n", "k8s.io", "images", "import", f"{LAB_FOLDER}/image.tar")


def run_pod(
    machine: Machine, socket: str, pod: Pod, detach: bool = False, root: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """With `detach`, the pod stays and the output is its PID. `root` is that of a node in the node."""
    with nullcontext(root / socket.lstrip("/")) if root else machine.reach(socket) as near:
        order = {
            **asdict(pod),
            "descriptors": str(cri_descriptors()),
            "detach": detach,
            "image": POD_IMAGE,
            "image_names": POD_IMAGE_NAMES,
            "patience": machine.patience_seconds,
            "shell": ["chroot", str(root), "sh", "-e"] if root else machine.command("sh", "-e"),
            "socket": str(near),
        }
        return subprocess.CompletedProcess(pod.argv, *json.loads(_ask_kubelet(order)))


def _ask_kubelet(order: Mapping[str, object]) -> str:
    try:
        kubelet = _idle_kubelets.pop()
    except IndexError:
        # A process of its own, since grpc's threads do not survive a caller that forks or uses gevent.
        program = [sys.executable, "-I", str(Path(__file__).with_name("kubelet.py"))]
        kubelet = subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert kubelet.stdin and kubelet.stdout
    print(json.dumps(order), file=kubelet.stdin, flush=True)
    if not (answer := kubelet.stdout.readline()):
        raise LabError(f"the lab's kubelet ended with {kubelet.wait()}")
    _idle_kubelets.append(kubelet)
    return answer


@atexit.register
def _end_kubelets() -> None:
    while _idle_kubelets:
        _idle_kubelets.pop().communicate()
