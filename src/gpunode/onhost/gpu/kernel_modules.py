"""NVIDIA's kernel modules: those that run, those on disk, and what keeps one from loading."""

import os
import re
from typing import Any, Dict, List, Optional

from ..encoding import without_mark
from ..system import sysctl
from ..system.commands import run
from ..system.tree import Tree

NVIDIA, UVM = "nvidia", "nvidia_uvm"
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
OTHER_KERNELS = 4
# Debian puts the driver's series in the file's name, as in nvidia-current-uvm.ko.
_FILE = re.compile(r"nvidia(?:-(?:current|tesla|legacy|open|\d\w*))*([-_]uvm)?\.ko(?:\.\w+)?")
BANNABLE = ("nvidia", "nvidia_uvm", "nouveau")
_DOES_NOTHING = re.compile(r"(?:(?:/usr)?/bin/)?(?:true|false|off|exit|:)(?:[\s;#]|$)")


def card_owners(tree: Tree, addresses: List[str]) -> Dict[str, str]:
    """Return the driver that each card is bound to, or else is reserved for. Empty for a free card."""
    owners = {}
    for address in addresses:
        directory = "/sys/bus/pci/devices/" + address
        try:
            owners[address] = os.path.basename(os.readlink(tree.locate(directory + "/driver", follow=False)))
        except OSError:
            owners[address] = tree.text_or_empty(directory + "/driver_override").strip().replace("(null)", "")
    return owners


def loaded(tree: Tree) -> Dict[str, Dict[str, Any]]:
    """Return the loaded NVIDIA modules. `users` counts the references that are not from `holders`."""
    found = {}
    for directory in tree.glob("/sys/module/nvidia*"):
        holders = [os.path.basename(path) for path in tree.glob(directory + "/holders/*")]
        references = int("".join(re.findall(r"^[0-9]+", tree.text_or_empty(directory + "/refcnt"))[:1]) or 0)
        found[os.path.basename(directory)] = {"holders": holders, "users": max(references - len(holders), 0)}
    return found


def _files(tree: Tree, release: str) -> Optional[Dict[str, str]]:
    """Return the paths of a kernel's NVIDIA modules, or None if it has no index of its modules."""
    directory = "/lib/modules/" + release
    try:
        with open(tree.locate(directory + "/modules.dep"), errors="replace") as index:
            listed = [line.partition(":")[0] for line in index if "nvidia" in line]
    except OSError:
        return None
    found: Dict[str, str] = {}
    for path in (os.path.join(directory, entry) for entry in listed):
        name = _FILE.fullmatch(os.path.basename(path))
        if name and tree.exists(path):
            found.setdefault(UVM if name.group(1) else NVIDIA, path)
    return found


def _build(tree: Tree, release: str, in_detail: bool) -> Optional[Dict[str, Any]]:
    files = _files(tree, release)
    if files is None:
        return None
    directory = "/lib/modules/" + release
    # A removed kernel often leaves its index behind.
    images = (f"/boot/vmlinuz-{release}", f"/boot/Image-{release}", directory + "/vmlinuz")
    build: Dict[str, Any] = {
        "release": release,
        "files": files,
        "has_image": any(map(tree.exists, images)),
        "has_headers": tree.exists(directory + "/build/Makefile"),
    }
    if in_detail and NVIDIA in files and tree.live:
        outcome = run(["modinfo", files[NVIDIA]], seconds=10)
        if outcome.status == 0:
            fields = dict(re.findall(r"(?m)^(\w+):[ \t]*(.*)$", outcome.output))
            build["version"] = fields.get("version", "")
            build["is_signed"] = any(key.startswith("sig") for key in fields)
            build["is_open"] = "GPL" in fields["license"] if "license" in fields else None
    return build


def runs_open_modules(tree: Tree) -> Optional[bool]:
    banner = tree.text_or_empty("/proc/driver/nvidia/version")
    return "Open Kernel Module" in banner if banner else None


def has_gsp_firmware(tree: Tree, release: str, version: str) -> Optional[bool]:
    """Return whether the kernel can find this driver's firmware, or None if it was told to look elsewhere."""
    if not version or tree.text_or_empty("/sys/module/firmware_class/parameters/path").strip():
        return None
    folders = ("", "/updates", "/" + release, "/updates/" + release)
    return any(tree.glob(f"/lib/firmware{folder}/nvidia/{version}/gsp*") for folder in folders)


def _by_age(release: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", release)]


def builds(tree: Tree, release: str, in_detail: bool) -> List[Dict[str, Any]]:
    """Return each kernel's modules, oldest first. Only `in_detail` reads older kernels."""
    installed = [path.split("/")[3] for path in tree.glob("/lib/modules/*/modules.dep")]
    installed = [other for other in installed if in_detail or _by_age(other) > _by_age(release)]
    releases = sorted({release, *sorted(installed, key=_by_age)[-OTHER_KERNELS:]}, key=_by_age)
    # A module that is loaded and works needs no modinfo.
    return list(filter(None, (_build(tree, kernel, in_detail or kernel != release) for kernel in releases)))


def dkms_sources(tree: Tree) -> List[Dict[str, str]]:
    """Return the drivers in DKMS, each with its build log, which DKMS leaves only after a failure."""
    return [
        {
            "name": "/".join(source.split("/")[4:6]),
            "log": "".join(tree.glob(os.path.dirname(source) + "/build/make.log")),
        }
        for source in tree.glob("/var/lib/dkms/nvidia*/[0-9]*/source")
        if not source.startswith("/var/lib/dkms/nvidia-fs/")
    ]


def signature_policy(tree: Tree) -> Dict[str, bool]:
    """Return whether Secure Boot is on and whether signatures are required. One may not imply the other."""
    lockdown = tree.text_or_empty("/sys/kernel/security/lockdown")
    is_locked_down = re.search(r"\[(integrity|confidentiality)\]", lockdown)
    is_enforced = tree.text_or_empty("/sys/module/module/parameters/sig_enforce").startswith("Y")
    return {
        "secure_boot": tree.text_or_empty(SECURE_BOOT).endswith("\x01"),
        "demands_signatures": is_enforced or bool(is_locked_down),
    }


def _banned_by(words: List[str]) -> Optional[str]:
    if len(words) < 2:
        return None
    verb, module, rest = words[0], words[1].replace("-", "_"), " ".join(words[2:])
    is_ban = (
        verb == "blacklist"
        or (verb == "alias" and words[2:3] in (["off"], ["null"]))
        or (verb == "install" and _DOES_NOTHING.match(rest) and not re.match(r"[^#]*(modprobe|insmod)", rest))
    )
    return module if is_ban and module in BANNABLE else None


def _bans_in(path: str, text: str) -> List[Dict[str, Any]]:
    """Return a file's bans, with those that modprobe misses: it takes quotes and a CR as part of a name."""
    found = []
    for line in text.replace("\\\n", "").split("\n"):
        as_read = re.findall(r"[^ \t]+", line)[:2]
        for part in without_mark(line).split("\r"):
            statement = part.partition("#")[0]
            words = re.sub(r"""["']""", "", statement).split()
            module = _banned_by(words)
            if module:
                shown, is_heeded = " ".join(statement.split()), as_read == words[:2]
                found.append({"module": module, "place": path, "line": shown, "is_heeded": is_heeded})
    return found


def bans(tree: Tree) -> List[Dict[str, Any]]:
    """Return the lines of modprobe.d, and the words of the kernel's command line, that keep a driver out."""
    paths = sysctl.drop_ins(tree, "modprobe.d")
    found = [ban for path in paths for ban in _bans_in(path, tree.text_or_empty(path))]
    command_line = tree.text_or_empty("/proc/cmdline").replace('"', "")
    for word, names in re.findall(r"(?<!\S)((?:modprobe\.|module[-_])blacklist=(\S+))", command_line):
        found += [
            {"module": module, "place": "the kernel's command line", "line": word}
            for module in names.replace("-", "_").split(",")
            if module in BANNABLE
        ]
    return found
