"""Device nodes: links or real ones, and the units that bring them back."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpunode.edits import DeviceStep, Edit, ReloadSystemd, SetLink, SetText, StartUnit
from gpunode.errors import FileError
from gpunode.formats import templates, yaml
from gpunode.onhost import device_nodes
from gpunode.resources import onhost_source
from gpunode.runtimes.kubernetes import KUBELET_UNITS
from gpunode.runtimes.toolkit import CDI_SPECS, Toolkit
from gpunode.settings import Settings
from gpunode.snapshot.gpus import Devices
from gpunode.snapshot.model import Snapshot
from gpunode.snapshot.reads import Reads
from gpunode.toolkit_keys import DRIVER_ROOT, MODE

SERVICE, TIMER = "gpunode-device-nodes.service", "gpunode-device-nodes.timer"
UNITS = "/etc/systemd/system"
SCRIPT = "/etc/gpunode/device_nodes.py"  # Under /etc, because /usr is read-only on some hosts.
ENABLING_LINKS = {
    f"{UNITS}/multi-user.target.wants/{SERVICE}": f"{UNITS}/{SERVICE}",
    f"{UNITS}/timers.target.wants/{TIMER}": f"{UNITS}/{TIMER}",
}
STARTS_BEFORE = ("containerd.service", "k3s.service", "k3s-agent.service", "kubelet.service")
# Named only where they are installed: any change to the unit costs a host a daemon-reload.
OTHER_ENGINES = ("crio.service", "docker.service", "snap.microk8s.daemon-containerd.service", *KUBELET_UNITS)
READS = Reads(
    paths=tuple(("file", path) for path in (SCRIPT, *ENABLING_LINKS, *ENABLING_LINKS.values())),
    units=(TIMER,),
)
OPERATOR_FIX = (
    "The lasting fix is to tell the device plugin where the nodes are: with GPU Operator 24.6 or later, set "
    "hostPaths.driverInstallDir={root}; with an older one, add "
    "{{name: NVIDIA_DRIVER_ROOT, value: {root}}} to "
    "devicePlugin.env."
)


@dataclass(frozen=True)
class DeviceSetup:
    snapshot: Snapshot
    settings: Settings
    toolkits: list[Toolkit]
    found: Devices

    @cached_property
    def link_rejecter(self) -> str | None:
        """What on this host would refuse a link in /dev. CDI does, wherever it looks there."""
        for toolkit in self.toolkits:
            with contextlib.suppress(FileError):
                root = str(toolkit.value(DRIVER_ROOT) or "").rstrip("/")
                if toolkit.value(MODE) != "legacy" and root != self.found.root:
                    return f"the toolkit ({toolkit.config_path})"
        for path in (path for pattern in CDI_SPECS for path in self.snapshot.glob(pattern)):
            with contextlib.suppress(FileError):
                spec = self.snapshot.parsed(path, yaml.parse_mapping)
                if any(host_path.startswith("/dev/nvidia") for host_path in _cdi_host_paths(spec)):
                    return f"the CDI spec {path}"
        return None

    @cached_property
    def use_links(self) -> bool:
        mode = self.settings.device_nodes
        return bool(self.found.root) and (mode == "symlink" or (mode == "auto" and not self.link_rejecter))

    @cached_property
    def steps(self) -> list[DeviceStep]:
        return [
            DeviceStep(
                step["action"],
                step["path"],
                "{major}:{minor}".format(**step) if step["action"] == "node" else step.get("target", ""),
                self.found.root,
                self.use_links,
            )
            for step in device_nodes.steps(self.found.model_dump(), self.use_links)
        ]

    def node_steps(self, uvm: bool) -> list[DeviceStep]:
        """On a host with its own driver, the uvm nodes are a fault apart."""
        return [
            step
            for step in self.steps
            if not step.path.startswith("/dev/char/") and uvm == ("-uvm" in step.path and not self.found.root)
        ]

    @property
    def is_installed(self) -> bool:
        return not self.snapshot.is_absent(f"{UNITS}/{SERVICE}")

    def keep(self) -> list[Edit]:
        """What is still missing of the script and units that run after a boot or a driver restart."""
        if not self.snapshot.systemd:
            return []
        if any(self.snapshot.files[path].link == "/dev/null" for path in ENABLING_LINKS.values()):
            return []  # Masked, which is the administrator's word that they should not run.
        arguments = [SCRIPT, "symlink" if self.use_links else "node", *filter(None, [self.found.root])]
        others = [name for name in OTHER_ENGINES if name in self.snapshot.units and name not in STARTS_BEFORE]
        texts = {
            SCRIPT: onhost_source("device_nodes"),
            f"{UNITS}/{SERVICE}": templates.render(
                SERVICE, arguments=arguments, engines=[*STARTS_BEFORE, *others]
            ),
            f"{UNITS}/{TIMER}": templates.render(TIMER),
        }
        edits: list[Edit] = [
            SetText(path, text) for path, text in texts.items() if self.snapshot.text(path) != text
        ]
        edits += [
            SetLink(path, target)
            for path, target in ENABLING_LINKS.items()
            if not self.snapshot.file(path).link
        ]
        if any(isinstance(edit, SetText | SetLink) and edit.path != SCRIPT for edit in edits):
            edits.append(ReloadSystemd())
        timer = self.snapshot.units.get(TIMER)
        return edits if timer and timer.active == "active" else [*edits, StartUnit(TIMER)]

    def make(self, steps: list[DeviceStep]) -> list[Edit]:
        return [*steps, *self.keep()]


def _cdi_host_paths(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        for device in part.get("deviceNodes") or []:
            if isinstance(device, dict):
                yield str(device.get("hostPath") or device.get("path"))
        part = list(part.values())
    for child in part if isinstance(part, list) else []:
        yield from _cdi_host_paths(child)
