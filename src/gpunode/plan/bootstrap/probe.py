"""A shell probe for a host that has no Python, and the stage that installs Python."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from gpunode.model import distributions
from gpunode.model.settings import Settings
from gpunode.model.snapshot.base import System
from gpunode.onhost.system.packages import MANAGERS
from gpunode.plan.bootstrap import preflight
from gpunode.plan.bootstrap.actions import Action, Install, Refresh
from gpunode.plan.bootstrap.driver import cards
from gpunode.plan.bootstrap.stage import Blocker, Stage, StageName

KUBERNETES_TRACES = (
    "/etc/kubernetes",
    "/etc/rancher",
    "/var/lib/rancher",
    "/var/lib/etcd",
    "/etc/k0s",
    "/var/lib/k0s",
    "/var/snap/microk8s",
)
SCRIPT = (
    f"kubernetes_traces='{' '.join(KUBERNETES_TRACES)}'"
    + "".join(f"\n[ -e {path} ] && echo manager {name}" for name, path in reversed(MANAGERS))
    + r"""
for file in /etc/os-release /usr/lib/os-release; do
    [ -r $file ] && { sed -n 's/^\(ID\|VERSION_ID\)=/\1 /p' $file | tr -d \"\'; break; }
done
echo "architecture $(uname -m)"
echo "user $(id -u)"
echo "free $(df -Pk /usr | tail -n 1 | tr -s ' ' | cut -d ' ' -f 4)"
{ command -v python3 || command -v /usr/libexec/platform-python; } >/dev/null && echo has python
[ -d /run/systemd/system ] && echo has systemd
[ -e /proc/driver/nvidia/version ] && echo has driver
[ -e /usr/bin/nvidia-uninstall ] && echo has runfile
[ -e /run/nvidia/driver/usr/bin/nvidia-smi ] && echo has driver-container
[ -e /dev/dxg ] && echo provider Windows
[ -e /etc/nv_tegra_release ] && echo provider JetPack
for directory in $kubernetes_traces; do
    [ -e $directory ] && echo has kubernetes
done
for card in /sys/bus/pci/devices/*; do
    grep -qsx 0x10de "$card/vendor" && grep -qs '^0x030[02]' "$card/class" &&
        echo "gpu ${card##*/} $(basename "$(readlink "$card/driver")")"
done
"""
)
LEAST_FREE_KIB = 200 * 1024  # For Python alone. The preflight asks for the rest.
WAITS = "gpunode can plan this stage only after Python is installed."


@dataclass(frozen=True)
class Probe:
    system: System
    is_root: bool
    free_kib: int | None
    has: frozenset[str]
    gpus: dict[str, str]  # By PCI address, the driver that each is bound to.
    provider: str = ""  # Of the driver, under WSL or on a Jetson.


def parse(output: str) -> Probe:
    pairs = [line.strip().partition(" ")[::2] for line in output.splitlines()]
    last = dict(pairs)
    return Probe(
        system=System(
            distribution=last.get("ID", ""),
            version=last.get("VERSION_ID", ""),
            architecture=last.get("architecture", ""),
            manager=last.get("manager", ""),
        ),
        is_root=last.get("user") == "0",
        free_kib=int(last["free"]) if last.get("free", "").isdecimal() else None,
        has=frozenset(value for key, value in pairs if key == "has"),
        gpus=dict(value.partition(" ")[::2] for key, value in pairs if key == "gpu"),
        provider=last.get("provider", ""),
    )


def _blockers(probe: Probe, settings: Settings) -> Iterator[Blocker]:
    if probe.provider:
        yield preflight.of_supplied_driver(probe.provider, "Python and a container engine")
        return
    system = probe.system
    can_go_on = distributions.of(system) or (distributions.manager_of(system) and "driver" in probe.has)
    if system.manager == "rpm-ostree" or not can_go_on:
        yield preflight.of_unknown(system, settings)
    if not probe.is_root:
        yield Blocker(
            "gpunode is not running as root on this host.", "Pass --sudo, or set _sudo in the inventory."
        )
    if "systemd" not in probe.has:
        yield Blocker(
            "systemd is not running on this host.",
            "If this is a container, bootstrap the machine that it runs on instead.",
        )
    if not (probe.gpus or settings.image_gpus):
        yield preflight.NO_GPU
    elif probe.gpus and settings.image_gpus:
        yield preflight.NO_BUILDER
    elif probe.gpus and all(map(cards.keeps_for_virtual_machines, probe.gpus.values())):
        evidence = f"Every GPU is reserved for virtual machines: {', '.join(probe.gpus)}."
        yield Blocker(evidence, "To use a GPU for containers on this host, release it from vfio-pci.")
    if "runfile" in probe.has and settings.driver_version:
        evidence = (
            "A driver from NVIDIA's .run installer is installed, and the packages would overwrite its files."
        )
        yield Blocker(
            evidence,
            "Remove that driver with `nvidia-uninstall`. To keep it instead, unset gpu_driver_version.",
        )
    if "driver-container" in probe.has:
        yield from preflight.of_driver_container(
            settings, "the GPU Operator has put it in /run/nvidia/driver"
        )
    if probe.free_kib is not None and probe.free_kib < LEAST_FREE_KIB:
        yield Blocker(
            f"/usr has only {probe.free_kib >> 10} MiB free, and gpunode needs {LEAST_FREE_KIB >> 10} MiB "
            "to install Python.",
            "Free some space there.",
        )


def stages(probe: Probe, settings: Settings) -> list[Stage]:
    actions: tuple[Action, ...] = ()
    if manager := distributions.manager_of(probe.system):
        actions = (Refresh(manager), Install(manager, (("python3", ""),)))
    first = Stage(
        "preflight",
        "This host has no Python, which gpunode needs to read it.",
        actions,
        later="After Python is installed, gpunode checks the kernel, Secure Boot and the installed packages.",
        blockers=tuple(_blockers(probe, settings)),
    )
    return [first, *(Stage(name, "", later=WAITS) for name in get_args(StageName)[1:-1])]
