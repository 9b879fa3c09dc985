"""The lab nodes of a benchmark: booting and breaking them, and judging what a contender did to them."""

import difflib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from benchmarks.errors import BenchmarkError
from lab import Node

T = TypeVar("T")

_SSHD_LOG = "/run/sshd.log"
_CONFIGS = "/etc/containerd/config.toml /etc/nvidia-container-runtime/config.toml"
_UNIT, _UDEV_RULE = "gpunode-devices.service", "/etc/udev/rules.d/71-gpunode-devices.rules"

# Many aliases share one sshd, which must not turn them away.
_PREPARE = f"""
echo 'SSHD_OPTS="-E {_SSHD_LOG} -o LogLevel=VERBOSE -o MaxStartups=2000"' >/etc/default/ssh
systemctl restart ssh
tar -cf /root/as-booted.tar {_CONFIGS}
"""
_BREAK = f"""
[ -e /etc/gpunode ] || exit 0
systemctl disable {_UNIT}
cd /etc/systemd/system
rm -rf {_UNIT} {_UDEV_RULE} /etc/gpunode /var/lib/gpunode
find /dev/char -lname '*nvidia*' -delete
tar -xf /root/as-booted.tar -C /
systemctl daemon-reload
systemctl reset-failed
systemctl restart containerd
"""
_REQUIRE_CONFIGURED = f"""
set -x
grep -qx 'accept-nvidia-visible-devices-as-volume-mounts = true' /etc/nvidia-container-runtime/config.toml
systemctl is-enabled {_UNIT}
grep -q {_UNIT} {_UDEV_RULE}
for node in /dev/nvidia*; do test /dev/char/$(stat -c %Hr:%Lr $node) -ef $node; done
systemctl start {_UNIT}
"""
_STATE = """
find /etc /dev/nvidia* /dev/char /var/lib/gpunode -printf '%p %i %s %C@\\n' 2>/dev/null | sort
systemctl show --property Id,InvocationID containerd.service
"""


@contextmanager
def booted(count: int, prefix: str = "bench", gpus: int = 2) -> Iterator[list[Node]]:
    """Nodes with the driver and the toolkit, and a containerd that does not know nvidia."""
    nodes = [Node(f"{prefix}-{os.getpid()}-{number:02}") for number in range(count)]
    with ExitStack() as stack:
        for node in nodes:
            stack.callback(node.down)
            _sh(Node.up(node.name, "containerd-1.6", gpus=gpus), _PREPARE)
        yield nodes


def break_again(nodes: Sequence[Node]) -> None:
    """Back to how they booted, whoever repaired them."""
    _each(nodes, lambda node: _sh(node, _BREAK))
    if 'no runtime for "nvidia"' not in (said := nodes[-1].gpu_pod().stderr):
        raise BenchmarkError(f"{nodes[-1].name} is not broken as it was at boot: {said or 'its pod works'}")


def require_working(nodes: Sequence[Node], gpus: int) -> None:
    def check(node: Node) -> None:
        pod = node.gpu_pod()
        if pod.returncode != 0 or pod.stdout.count("(UUID: ") != gpus:
            raise BenchmarkError(f"a pod on {node.name} does not see {gpus} GPUs: {pod.stdout}{pod.stderr}")
        _sh(node, _REQUIRE_CONFIGURED)

    _each(nodes, check)


@contextmanager
def unchanged(nodes: Sequence[Node]) -> Iterator[None]:
    """Fails if a file or device was touched meanwhile, or a service restarted."""
    before = _each(nodes, lambda node: _sh(node, _STATE))
    yield
    for node, old, new in zip(nodes, before, _each(nodes, lambda node: _sh(node, _STATE)), strict=True):
        if old != new:
            lines = difflib.unified_diff(old.splitlines(), new.splitlines(), "before", "after", n=0)
            raise BenchmarkError("\n".join([f"a converged run changed {node.name}:", *lines]))


def commands_received(nodes: Sequence[Node]) -> int:
    """The commands and SFTP sessions that their sshd has started so far."""
    count = f"grep -c '^Starting session: ' {_SSHD_LOG} || true"
    return sum(_each(nodes, lambda node: int(_sh(node, count))))


def _each(nodes: Sequence[Node], job: Callable[[Node], T]) -> list[T]:
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
        return list(pool.map(job, nodes))


def _sh(node: Node, script: str) -> str:
    done = node.exec("sh", "-ec", script)
    if done.returncode != 0:
        raise BenchmarkError(f"a check or step failed on {node.name}:\n{done.stdout}{done.stderr}")
    return done.stdout
