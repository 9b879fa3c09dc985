"""A lab node, as tests and the command line use it."""

import json
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from lab import software
from lab.access import grant_cluster_access, grant_ssh_access
from lab.cache.store import public_umask
from lab.cluster import GPU_LABELS, Cluster
from lab.commands import LabError, wait_until
from lab.disk import LAB_FOLDER, Disk
from lab.machine import Machine
from lab.packages import serving
from lab.pods import Pod
from lab.prepare import prepare
from lab.scenarios import SCENARIOS, Scenario
from lab.vm.machine import VirtualMachine
from lab.vm.system import install_kernel

# One that ends in = takes a number.
NVML_FAULTS = (
    *("driver-not-loaded", "version-mismatch", "no-permission", "unknown", "hang", "crash"),
    *("gpu-lost", "gpu-unlisted", "needs-reset", "mig-empty", "mig-instances", "process="),
    *("mig-full", "mig-no-compute", "mig-pending", "mig-hopper"),
    *("ecc-errors", "remap-pending", "remap-failed", "retirement-pending"),
    *("nvswitch", "persistence-off", "start-seconds=", "compute-capability="),
    *("geforce", "old-driver", "long-process-entries", "query-error", "query-hang", "query-crash"),
    *("vgpu", "unlicensed", "unified-memory"),
    *("cuda-error=", "cuda-error-in-containers=", "cuda-hang", "cuda-crash"),
)
TOOLKIT_FAULTS = ("devices-only",)

_SWITCHES = "/etc/gpunode-lab"
_DRIVER_CONTAINER = "lab-driver-container.service"
_TOOLKIT_POD = "lab-operator-toolkit.service"


class Node:
    def __init__(self, name: str) -> None:
        self.name = name
        self._machine = Machine(name)
        with suppress(FileNotFoundError, KeyError):  # It is not up, or is of another checkout's scenario.
            if self._scenario.own_kernel:
                self._machine = VirtualMachine(name)
        self.inventory = self._machine.folder / "inventory.py"
        self.ssh_config = self._machine.folder / "ssh_config"

    @classmethod
    def up(
        cls,
        name: str,
        scenario: str,
        overlay: Path | None = None,
        python36: bool = False,
        binds: Mapping[Path, str | Path] | Mapping[str, str | Path] | None = None,
        repositories: bool = False,
        gpus: int | None = None,
        join: "Node | None" = None,
    ) -> "Node":
        """Boot a new node. If that fails, nothing of it is left.

        With `join` it is a Node of that one's cluster, has no sshd, and ends with the cluster's first node.
        """
        if scenario not in SCENARIOS:
            raise LabError(f"no scenario {scenario!r}: the lab has {', '.join(SCENARIOS)}")
        if join and not SCENARIOS[scenario].can_join:
            able = ", ".join(name for name, one in SCENARIOS.items() if one.can_join)
            raise LabError(f"a node of {scenario!r} cannot join a cluster: use one of {able}")
        if join and not join.kubeconfig.exists():
            raise LabError(f"node {join.name} has no cluster to join")
        if overlay is None and os.environ.get("GPUNODE_LAB_OVERLAY"):
            overlay = Path(os.environ["GPUNODE_LAB_OVERLAY"])
        if overlay is not None and not overlay.is_dir():
            raise LabError(f"the overlay {overlay} is not a folder")
        prepare()
        node = cls(name)
        try:
            node._machine.folder.mkdir(parents=True)
        except FileExistsError:
            raise LabError(f"node {name} exists: `python -m lab down {name}` removes it") from None
        try:
            (node._machine.folder / "scenario").write_text(scenario)
            node = cls(name)  # The scenario decides the kind of machine.
            if join:
                node._machine.founder = join._machine.founder
            (node._machine.folder / "system_uuid").write_text(str(uuid.uuid4()))
            mounts = {Path(source).resolve(): str(path) for source, path in (binds or {}).items()}
            with public_umask():
                node._assemble(overlay, python36, mounts, repositories, gpus)
            node._boot()
            for path in node._scenario.installed_after_boot:
                node._machine.must("install", _staged(path), path)
            node._scenario.after_first_boot(node._machine, node._scenario.socket)
            if join:
                node.cluster.join()
                node.cluster.describe_node(GPU_LABELS)
            for joiner, its_scenario in node._planned_joiners.items():
                cls.up(joiner, its_scenario, overlay, python36, binds, repositories, gpus, join=node)
        except BaseException:
            node.down()
            raise
        return node

    @classmethod
    def get(cls, name: str) -> "Node":
        node = cls(name)
        if not node.inventory.exists():
            raise LabError(f"no node named {name}")
        return node

    @property
    def kubeconfig(self) -> Path:
        return Cluster.control_plane(self._machine).kubeconfig

    @property
    def nodes(self) -> list["Node"]:
        """Every node of its cluster, the first one first."""
        founder = self._machine.founder
        return [Node(machine.name) for machine in (founder, *founder.joiners())]

    @property
    def host_data(self) -> dict[str, Any]:
        return dict(json.loads((self._machine.folder / "host_data.json").read_text()))

    @property
    def system_uuid(self) -> str:
        """What its /sys/class/dmi/id/product_uuid holds, and so what a kubelet on it would report."""
        return (self._machine.folder / "system_uuid").read_text()

    @property
    def boot_id(self) -> str:
        """New at each boot, and empty until that boot has ended."""
        return self._machine.boot_id()

    @property
    def cluster(self) -> Cluster:
        """The cluster of a scenario that has one."""
        return Cluster(self._machine)

    def command(self, *argv: str) -> list[str]:
        """The command line that runs `argv` in the node as root, for callers that want their own pipes."""
        return self._machine.command(*argv)

    def exec(self, *argv: str, input: str | None = None, check: bool = False) -> CompletedProcess[str]:
        done = self._machine.exec(*argv, input=input)
        if check:
            done.check_returncode()
        return done

    def pod(
        self,
        *argv: str,
        handler: str = "",
        env: Mapping[str, str] | None = None,
        devices: Sequence[str] = (),
        mounts: Sequence[str] = (),
    ) -> CompletedProcess[str]:
        """Run a pod to its end and remove it. A CRI error is exit status 125, with its text in stderr."""
        return self._run(Pod(argv, handler, dict(env or {}), devices, mounts))

    def gpu_pod(self) -> CompletedProcess[str]:
        """`nvidia-smi -L` in the pod that this scenario's user runs."""
        return self._run(self._scenario.gpu_pod)

    def start_pod(
        self,
        *argv: str,
        handler: str = "",
        env: Mapping[str, str] | None = None,
        devices: Sequence[str] = (),
        mounts: Sequence[str] = (),
        granted: Sequence[str] = (),
        containers: int = 1,
    ) -> int:
        """Leave a pod running, and return its PID as the node sees it."""
        pod = Pod(argv, handler, dict(env or {}), devices, mounts, granted, containers)
        started = self._run(pod, detach=True)
        if started.returncode != 0:
            raise LabError(f"the pod did not start: {started.stderr}")
        return int(started.stdout)

    def nvml_fault(self, name: str | None, *more: str) -> None:
        """Set these switches of the driver's stand-ins, and clear the others."""
        self._switch("nvml-fault", [name, *more], NVML_FAULTS)
        self._machine.must("sh", "-c", '[ ! -e "$0" ] || "$0"', f"{LAB_FOLDER}/partition")

    def install(self, part: str) -> None:
        """Add one of the trees under lab/parts to the running node, as a package would."""
        tree = Path(__file__).parent / "parts" / part
        if not tree.is_dir():
            raise LabError(f"no part {part!r} in {tree.parent}")
        for source in filter(Path.is_file, tree.rglob("*")):
            mode = "755" if source.stat().st_mode & 0o100 else "644"
            script = f'mkdir -p "${{0%/*}}"; cat >"$0"; chmod {mode} "$0"'
            self._machine.must("sh", "-ec", script, f"/{source.relative_to(tree)}", input=source.read_text())

    def kernel_says(self, *lines: str, seconds_ago: float = 0) -> None:
        """Add to the node's own kernel log, which is a plain file."""
        stamp = max(int((self._machine.monotonic() - seconds_ago) * 1e6), 0)
        records = "".join(f"3,0,{stamp},-;{line}\n" for line in lines)
        self._machine.must("sh", "-ec", "test -f /dev/kmsg; cat >>/dev/kmsg", input=records)

    def downloads(self) -> list[str]:
        """The paths that its repositories were asked for, oldest first."""
        lines = self._machine.must("cat", serving.REQUEST_LOG).splitlines()
        return [line.partition(" url:")[2] for line in lines if " url:" in line]

    def toolkit_fault(self, name: str | None) -> None:
        self._switch("toolkit-fault", [name], TOOLKIT_FAULTS)

    def restart_driver(self, uvm_major: int) -> None:
        """Restart the driver container, and return when it is ready. Later boots keep this major."""
        self._machine.must("systemctl", "stop", _DRIVER_CONTAINER)
        self._machine.must("tee", f"{_SWITCHES}/uvm-major", input=f"{uvm_major}\n")
        self._machine.must("systemctl", "start", _DRIVER_CONTAINER)
        self._wait_for_operator()

    def upgrade_k3s(self) -> None:
        self._machine.must("install", f"{LAB_FOLDER}/k3s-new", "/usr/local/bin/k3s")
        self._machine.must("timeout", "60", "systemctl", "restart", "k3s*.service")

    def reboot(self) -> None:
        """Shut down and boot. /dev and /run are new; the disk and the address stay."""
        self._machine.power_off()
        self._boot()

    def cut_power(self) -> None:
        """Kill every process at once, and boot. Only a node with its own kernel loses unsynced writes."""
        self._machine.kill()
        self._boot()

    def down(self) -> None:
        """The first node of a cluster takes the others with it."""
        cluster = self.cluster if self._has_joined and self.kubeconfig.exists() else None
        self._machine.destroy()
        if cluster:
            with suppress(LabError):  # The API server may be stopped, or the Node not yet made.
                cluster.leave()

    @property
    def _has_joined(self) -> bool:
        return self._machine.founder.name != self.name

    @property
    def _planned_joiners(self) -> dict[str, str]:
        """The scenario of each, by name."""
        return {f"{self.name}-{number}": one for number, one in enumerate(self._scenario.joiners, start=2)}

    @property
    def _scenario(self) -> Scenario:
        return SCENARIOS[(self._machine.folder / "scenario").read_text()]

    def _run(self, pod: Pod, detach: bool = False) -> CompletedProcess[str]:
        return self._scenario.run_pod(self._machine, self._scenario.socket, pod, detach)

    def _assemble(
        self,
        overlay: Path | None,
        python36: bool,
        binds: Mapping[Path, str],
        repositories: bool,
        gpus: int | None,
    ) -> None:
        disk = Disk(self._machine.folder, self._scenario.base())
        software.install_system(disk, self._machine.hostname)
        if self._scenario.own_kernel:
            install_kernel(disk)
        else:
            software.install_kernel_stand_ins(disk, self.system_uuid)
        self._scenario.install(disk)
        if self._has_joined:
            software.install_kubelet(disk)
        if gpus is not None:
            software.fit_gpus(disk, gpus)
        if python36:
            software.replace_python_with_36(disk)
        settings = {**self._scenario.settings, **self._scenario.built_settings()}
        if repositories and "gpu_toolkit_repo" not in settings:
            serving.serve_debian(disk)
            settings |= serving.settings()
        address = self._machine.network.create()
        if self._scenario.sshd and not self._has_joined:
            grant_ssh_access(disk, self._machine.folder, address, settings)
        else:
            names = [Machine(name).node_name for name in (self.name, *self._planned_joiners)]
            grant_cluster_access(disk, self._machine.folder, names, self.kubeconfig, settings)
        if overlay is not None:
            disk.add_tree(overlay)
        for path in self._scenario.installed_after_boot:
            disk.locate(path).rename(disk.locate(_staged(path)))
        for source, path in binds.items():
            disk.bind_read_only(source, path)
        self._machine.define(disk)

    def _boot(self) -> None:
        self._machine.boot()
        if not self._scenario.own_kernel:
            self._wait_for_operator()

    def _wait_for_operator(self) -> None:
        root = self._machine.root()
        if (root / _SWITCHES.lstrip("/") / "driver-build").exists():
            return  # It is not meant to get ready.
        for unit, mark in ((_DRIVER_CONTAINER, "driver-ready"), (_TOOLKIT_POD, "toolkit-ready")):
            is_ready = (root / "run/nvidia/validations" / mark).exists
            if (root / "etc/systemd/system" / unit).exists() and not wait_until(is_ready, seconds=60):
                raise LabError(f"{unit} did not start:\n{self._machine.must('journalctl', '--unit', unit)}")

    def _switch(self, switch: str, names: Sequence[str | None], known: Sequence[str]) -> None:
        for name in names:
            if name is not None and name.rstrip("0123456789") not in known:
                raise LabError(f"no {switch} {name!r}: the lab has {', '.join(known)}")
        self._machine.must("tee", f"{_SWITCHES}/{switch}", input="\n".join(filter(None, names)) + "\n")


def _staged(path: str) -> str:
    return f"{LAB_FOLDER}/staged{path}"
