"""What a bootstrap must know of a host that may have no driver yet."""

import contextlib
import os
import platform
import re
import time
from typing import Any, Dict, List, Optional

from ..gpu import kernel_modules
from ..gpu.cards import has_nvlink5, pci_devices
from ..gpu.driver import pci_gpus
from ..system import packages, selinux, sysctl, units
from ..system.tree import Tree
from . import base_packages, base_sources
from .base_sources import changed

DRIVER_UNITS = ["nvidia-persistenced.service", "nvidia-fabricmanager.service"]
FILLED_DIRECTORIES = ("/", "/usr", "/var", "/boot")
SIGNING_KEYS = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub")
EFI_VARIABLES = "/sys/firmware/efi/efivars"
DMI_FIELDS = ("sys_vendor", "chassis_asset_tag")
CLOUDS = {"aws": "Amazon EC2", "azure": "7783-7084-3265-9085-8269-3286-77"}
FIRST_NVSWITCH = 0x1AC0  # NVIDIA's old chipsets have bridges of the same class.


def describe(tree: Tree, snapshot: Dict[str, Any]) -> Dict[str, Any]:
    text = tree.text_or_empty("/etc/os-release") or tree.text_or_empty("/usr/lib/os-release")
    release = {key: value.strip("\"' \r") for key, value in re.findall(r"(?m)^(\w+)=(.*)$", text)}
    manager = packages.manager(tree)
    builds = _builds(tree, (snapshot.get("kernel") or {}).get("builds", []))
    modules = [path for build in builds for path in build["files"].values()]
    bridges = _devices(tree, pci_devices(tree, "0x10de", "0x0680"))
    module_files = sysctl.drop_ins(tree, "modprobe.d")
    states = units.show(DRIVER_UNITS) if tree.live else {}
    return {
        "distribution": release.get("ID", ""),
        "version": release.get("VERSION_ID", ""),
        "codename": release.get("VERSION_CODENAME", ""),
        "architecture": platform.machine(),
        "manager": manager,
        "kernel": platform.release(),
        "cloud": _cloud(tree),
        "is_image_based": manager == "rpm-ostree",
        "is_selinux_enforcing": selinux.describe(tree).get("is_enforcing", False),
        "installed": base_packages.installed(tree, manager),
        "was_dpkg_interrupted": base_packages.was_dpkg_interrupted(tree),
        **base_sources.describe(tree, manager, platform.machine()),
        "gpus": _devices(tree, pci_gpus(tree)),
        "switches": [bridge for bridge in bridges if bridge["device"] >= FIRST_NVSWITCH],
        "has_nvlink5": has_nvlink5(tree),
        "space": _space(tree),
        "runfile": "".join(tree.glob("/usr/bin/nvidia-uninstall")),
        "runs_open_modules": bool(kernel_modules.runs_open_modules(tree)),
        "module_options": {path: _options(tree.text_or_empty(path)) for path in module_files},
        "static_units": [name for name, state in states.items() if state.get("UnitFileState") == "static"],
        "signing_key": _signing_key(tree),
        "builds": builds,
        "kernels_with_headers": [path.split("/")[3] for path in tree.glob("/lib/modules/*/build/Makefile")],
        "initramfs": _boot_images(tree),
        "changed": {path: changed(tree, path) or 0 for path in module_files + modules},
        "booted": (snapshot.get("operator") or {}).get("booted", 0),
        "now": time.time(),
    }


def _cloud(tree: Tree) -> str:
    marks = " ".join(tree.text_or_empty("/sys/class/dmi/id/" + name) for name in DMI_FIELDS)
    return next((cloud for cloud, mark in CLOUDS.items() if mark in marks), "")


def _options(text: str) -> List[str]:
    return re.findall(r"\b(NVreg_\w+)=", re.sub(r"(?m)^\s*#.*", "", text))


def _builds(tree: Tree, known: List[Dict[str, Any]]) -> List[Dict[str, Any]]:
    """Return every kernel's build. A working driver's snapshot lacks other kernels, which may boot next."""
    if len(known) == len(tree.glob("/lib/modules/*/modules.dep")):
        return known
    return kernel_modules.builds(tree, platform.release(), True)


def _devices(tree: Tree, addresses: List[str]) -> List[Dict[str, Any]]:
    found = []
    for address, owner in kernel_modules.card_owners(tree, addresses).items():
        device = tree.text_or_empty("/sys/bus/pci/devices/" + address + "/device")
        number = re.match(r"0x[0-9a-fA-F]+", device)
        found.append({"address": address, "device": int(number.group(), 16) if number else 0, "owner": owner})
    return found


def _space(tree: Tree) -> Dict[str, Dict[str, Any]]:
    found = {}
    for directory in FILLED_DIRECTORIES:
        with contextlib.suppress(OSError):
            located = tree.locate(directory)
            status = os.statvfs(located)
            found[directory] = {
                "filesystem": os.stat(located).st_dev,
                "free": status.f_bavail * status.f_frsize,
                "is_read_only": bool(status.f_flag & os.ST_RDONLY),
            }
    return found


def _boot_images(tree: Tree) -> Dict[str, Dict[str, Any]]:
    """Describe each installed kernel's initramfs, which leaves out the images for rescue and kdump."""
    found = {}
    for release in map(os.path.basename, tree.glob("/lib/modules/*")):
        for name in ("initrd.img-{}", "initramfs-{}.img", "initrd-{}"):
            status = tree.status("/boot/" + name.format(release))
            if status:
                found[release] = {"changed": status.st_ctime, "size": status.st_size}
    return found


def _is_in(tree: Tree, certificate: bytes, *patterns: str) -> bool:
    for path in (path for pattern in patterns for path in tree.glob(pattern)):
        with contextlib.suppress(OSError):
            if certificate in tree.read(path):
                return True
    return False


def _signing_key(tree: Tree) -> Optional[Dict[str, Any]]:
    """Describe DKMS's key. The firmware's lists hold each certificate whole, so mokutil is not needed."""
    files = ["/etc/dkms/framework.conf", *tree.glob("/etc/dkms/framework.conf.d/*.conf")]
    settings = "\n".join(map(tree.text_or_empty, files))
    chosen = re.findall(r"""(?m)^mok_certificate=["']?([^"'\s]+)""", settings)
    for path in (path for path in chosen[-1:] or SIGNING_KEYS if tree.exists(path)):
        with contextlib.suppress(OSError):
            certificate = tree.read(path)
            lists = ("/sys/firmware/efi/mok-variables/MokListRT", EFI_VARIABLES + "/MokListRT*")
            is_enrolled = bool(certificate) and _is_in(tree, certificate, *lists, EFI_VARIABLES + "/db-*")
            is_pending = bool(certificate) and _is_in(tree, certificate, EFI_VARIABLES + "/MokNew-*")
            return {"path": path, "is_enrolled": is_enrolled, "is_pending": is_pending}
    return None
