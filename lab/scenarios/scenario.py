"""What is on a node, and what its user runs and has set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess

from lab import pods
from lab.cache.rootfs import rootfs
from lab.disk import Disk
from lab.machine import Machine
from lab.pods import Pod

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
K3S_SOCKET = "/run/k3s/containerd/containerd.sock"

LIST_GPUS = ("nvidia-smi", "-L")
RUNTIME_CLASS_POD = Pod(LIST_GPUS, handler="nvidia", env={"NVIDIA_VISIBLE_DEVICES": "all"})


@dataclass(frozen=True)
class Scenario:
    install: Callable[[Disk], None]
    socket: str = CONTAINERD_SOCKET
    gpu_pod: Pod = RUNTIME_CLASS_POD
    settings: Mapping[str, object] = field(default_factory=dict)
    built_settings: Callable[[], Mapping[str, object]] = dict  # Those that the cache decides.
    installed_after_boot: tuple[str, ...] = ()
    sshd: bool = True  # Without it, the inventory reaches the node through its cluster.
    joiners: tuple[str, ...] = ()  # The scenarios of the nodes NAME-2, NAME-3 and so on, in its cluster.
    base: Callable[[], Path] = field(default=rootfs, kw_only=True)  # The system under its files.
    own_kernel: bool = field(default=False, kw_only=True)  # It runs under QEMU, not systemd-nspawn.
    # Both are given the socket. They differ where an engine is not driven through CRI and ctr.
    after_first_boot: Callable[[Machine, str], None] = pods.import_image
    run_pod: Callable[[Machine, str, Pod, bool], CompletedProcess[str]] = pods.run_pod

    @property
    def can_join(self) -> bool:
        """Whether it has a plain containerd for a kubelet to use, and no cluster of its own."""
        is_plain = self.socket == CONTAINERD_SOCKET and self.after_first_boot is pods.import_image
        return is_plain and not self.own_kernel
