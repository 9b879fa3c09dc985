"""An OCI bundle that needs no image: the host's Python and C library, and nothing of NVIDIA's."""

import importlib
import json
import os
import re
import sys
from typing import Any, Dict, List, Optional, Tuple

from .commands import SYSTEM_PATH, run
from .failure import Failure

# What nvidia-smi and the driver's libraries expect of any image.
C_LIBRARY_PARTS = ["libpthread.so.0", "libdl.so.2", "libm.so.6", "librt.so.1"]
MOUNT_REQUEST = "/var/run/nvidia-container-devices"
PYTHON = os.path.realpath(sys.executable)

# Inside a kind node: the host's files, as `namespaces` has brought them along.
lent: Optional[List[Tuple[str, str]]] = None


def write(folder: str, probe: str, request_by: str, cgroup: str) -> None:
    """`request_by` is how the container asks for GPUs: envvar, volume-mounts, privileged or nothing."""
    rootfs = os.path.join(folder, "rootfs")
    for name in ("etc/ld.so.conf.d", "tmp", "usr/bin"):
        os.makedirs(os.path.join(rootfs, name))
    for name, text in (("probe.py", probe), ("etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")):
        with open(os.path.join(rootfs, name), "w", encoding="utf-8") as file:
            file.write(text)
    with open(os.path.join(folder, "config.json"), "w") as file:
        json.dump(_spec(rootfs, request_by, cgroup), file)


def python_files() -> List[Tuple[str, str]]:
    """Each with its place in the container."""
    if lent == []:
        raise Failure("the host's Python cannot be brought into a kind node; that takes Linux 5.2")
    if lent:
        return lent
    importlib.import_module("ctypes.util")  # With it, we have loaded every extension that the probe will.
    files = (getattr(module, "__file__", None) or "" for module in list(sys.modules.values()))
    linked = run(["ldd", PYTHON, *(path for path in files if path.endswith(".so"))])
    libraries = {os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", linked.output)}
    if not libraries:
        raise Failure("ldd cannot list Python's libraries: " + linked.last_words())
    for libc in [path for path in libraries if os.path.basename(path) == "libc.so.6"]:
        libraries.update(os.path.join(os.path.dirname(libc), name) for name in C_LIBRARY_PARTS)
    standard_library = [path for path in sys.path if os.path.isabs(path)]
    paths = sorted({PYTHON, *libraries, *standard_library})
    return [(os.path.realpath(path), path) for path in paths if os.path.exists(path)]


def _bind(source: str, destination: str) -> Dict[str, Any]:
    return {"type": "bind", "source": source, "destination": destination, "options": ["bind", "ro"]}


def _spec(rootfs: str, request_by: str, cgroup: str) -> Dict[str, Any]:
    mounts: List[Dict[str, Any]] = [
        {"type": "proc", "source": "proc", "destination": "/proc"},
        {"type": "tmpfs", "source": "tmpfs", "destination": "/dev", "options": ["nosuid", "mode=755"]},
        {"type": "sysfs", "source": "sysfs", "destination": "/sys", "options": ["nosuid", "nodev", "ro"]},
    ]
    mounts += [_bind(*file) for file in python_files()]
    visible = {"volume-mounts": MOUNT_REQUEST, "nothing": "void"}.get(request_by, "all")
    if request_by == "volume-mounts":
        mounts.append(_bind("/dev/null", MOUNT_REQUEST + "/all"))
    return {
        "ociVersion": "1.0.2",
        "root": {"path": rootfs},
        "mounts": mounts,
        "process": {
            "user": {"uid": 0, "gid": 0},
            "cwd": "/",
            "args": [PYTHON, "-I", "-S", "-B", "/probe.py", "container"],
            "env": [
                "PATH=" + SYSTEM_PATH,
                "NVIDIA_VISIBLE_DEVICES=" + visible,
                "NVIDIA_DRIVER_CAPABILITIES=compute,utility",
            ],
            # The toolkit looks at the bounding set alone, so the process itself gets no capability.
            "capabilities": {"bounding": ["CAP_SYS_ADMIN"] if request_by == "privileged" else []},
            "noNewPrivileges": True,
        },
        "linux": {
            "cgroupsPath": cgroup,
            "namespaces": [{"type": kind} for kind in ("pid", "ipc", "uts", "mount", "network")],
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
        },
    }
