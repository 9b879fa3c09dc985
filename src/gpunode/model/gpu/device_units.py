"""The script that brings device nodes back, and the unit, udev rule and path unit that start it."""

import re
import shlex

from gpunode.formats import templates
from gpunode.model.edits import Edit, ReloadSystemd, SetLink, SetText, StartUnit, StopUnit
from gpunode.model.kubernetes import KUBELET_UNITS
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.reads import Reads
from gpunode.model.snapshot.recognition import own_text

UNITS = "/etc/systemd/system"
SERVICE, WATCH = "gpunode-devices.service", "gpunode-devices.path"
SCRIPT = "/etc/gpunode/devices.sh"  # Under /etc, because /usr is read-only on some hosts.
UDEV_RULE = "/etc/udev/rules.d/71-gpunode-devices.rules"
ENGINES = (
    *("containerd.service", "crio.service", "docker.service", "snap.microk8s.daemon-containerd.service"),
    *KUBELET_UNITS,
)

# What earlier releases installed: a Python program, and a timer that ran it every 10 seconds.
OLD_SERVICE, OLD_TIMER = "gpunode-device-nodes.service", "gpunode-device-nodes.timer"
OLD_FILES = (
    f"{UNITS}/timers.target.wants/{OLD_TIMER}",
    f"{UNITS}/multi-user.target.wants/{OLD_SERVICE}",
    f"{UNITS}/{OLD_TIMER}",
    f"{UNITS}/{OLD_SERVICE}",
    "/etc/gpunode/device_nodes.py",
)
_AT_BOOT, _WATCH_AT_BOOT = f"{UNITS}/multi-user.target.wants/{SERVICE}", f"{UNITS}/paths.target.wants/{WATCH}"
_FILES = (SCRIPT, UDEV_RULE, f"{UNITS}/{SERVICE}", f"{UNITS}/{WATCH}", _AT_BOOT, _WATCH_AT_BOOT)
_AT_USUAL_MOUNT = f"{UNITS}/run-nvidia-driver.mount.wants/{SERVICE}"
_AT_ANY_MOUNT = f"{UNITS}/*.mount.wants/{SERVICE}"
READS = Reads(
    paths=tuple(("file", path) for path in (*_FILES, *OLD_FILES, _AT_USUAL_MOUNT, _AT_ANY_MOUNT)),
    units=(WATCH, OLD_TIMER),
)


def is_installed(snapshot: Snapshot) -> bool:
    return any(_has(snapshot, f"{UNITS}/{name}") for name in (SERVICE, OLD_SERVICE))


def old_files(snapshot: Snapshot) -> list[str]:
    return [path for path in OLD_FILES if _has(snapshot, path)]


def makes_char_links(snapshot: Snapshot) -> bool:
    """Return whether the script that is installed now makes the links in /dev/char."""
    script = snapshot.text(SCRIPT) if _has(snapshot, SCRIPT) else None
    return "\nchar_links=true\n" in script if script else bool(old_files(snapshot))


def install(
    snapshot: Snapshot, root: str, use_links: bool, char_links: bool, folder: str | None
) -> list[Edit]:
    """Return the edits that are still to be made, with the removal of an earlier release's files."""
    if not snapshot.systemd:
        return []
    edits: list[Edit] = [SetText(path, None) for path in old_files(snapshot)]
    if _is_active(snapshot, OLD_TIMER):
        edits.append(StopUnit(OLD_TIMER))
    # A mask is the administrator's word that none of this should run. One who masked only the timer
    # still counts on the old service at each boot.
    masked = any(_is_masked(snapshot, f"{UNITS}/{name}") for name in (SERVICE, WATCH, OLD_SERVICE, OLD_TIMER))
    if not masked or (_has(snapshot, f"{UNITS}/{OLD_SERVICE}") and not _has(snapshot, SCRIPT)):
        edits += _missing(snapshot, root, use_links, char_links, folder)
    # systemd reads a new unit without a reload, which could take the GPUs from running containers.
    changed = [edit.path for edit in edits if isinstance(edit, SetText) and _has(snapshot, edit.path)]
    return [*edits, ReloadSystemd()] if any(path.startswith(UNITS) for path in changed) else edits


def _missing(
    snapshot: Snapshot, root: str, use_links: bool, char_links: bool, folder: str | None
) -> list[Edit]:
    texts = {
        SCRIPT: templates.render(
            "gpunode-devices.sh",
            folder,
            quoted_root=shlex.quote(root),
            use_links=use_links,
            char_links=char_links,
        ),
        f"{UNITS}/{SERVICE}": templates.render(SERVICE, folder, script=SCRIPT, engines=ENGINES),
        UDEV_RULE: templates.render("gpunode-devices.rules", folder, service=SERVICE),
    }
    links = {_AT_BOOT: f"{UNITS}/{SERVICE}"}
    if root:
        texts[f"{UNITS}/{WATCH}"] = templates.render(WATCH, folder)
        links[_WATCH_AT_BOOT] = f"{UNITS}/{WATCH}"
        # A driver container that is not the Operator's writes no readiness file, but mounts its root last.
        links[f"{UNITS}/{_mount_unit(root)}.wants/{SERVICE}"] = f"{UNITS}/{SERVICE}"
    return [
        *(SetText(path, text) for path, text in texts.items() if not _holds(snapshot, path, text)),
        *(SetLink(path, target) for path, target in links.items() if not snapshot.file(path).link),
        *([StartUnit(WATCH)] if root and not _is_active(snapshot, WATCH) else []),
    ]


def _mount_unit(path: str) -> str:
    """Return the name that `systemd-escape --path --suffix=mount` gives."""
    name = path.strip("/").encode("utf-8", "surrogateescape")
    escaped = re.sub(rb"^\.|[^\w:./]", lambda found: b"\\x%02x" % found[0][0], name)
    return escaped.decode().replace("/", "-") + ".mount"


def _holds(snapshot: Snapshot, path: str, text: str) -> bool:
    return own_text(snapshot, path, text) == text or _is_masked(snapshot, path)


def _has(snapshot: Snapshot, path: str) -> bool:
    """Return whether the file is there and not masked. An earlier release's snapshot may not cover it."""
    return path in snapshot.files and not snapshot.is_absent(path) and not _is_masked(snapshot, path)


def _is_masked(snapshot: Snapshot, path: str) -> bool:
    return path in snapshot.files and snapshot.files[path].link == "/dev/null"


def _is_active(snapshot: Snapshot, unit: str) -> bool:
    return unit in snapshot.units and snapshot.units[unit].active == "active"
