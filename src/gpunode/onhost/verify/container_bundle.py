"""What a test container is made of: the host's Python and C library, the probe, and a request for GPUs."""

import importlib
import os
import re
import sys
from typing import Any, Dict, List, Optional, Tuple

from ..failure import Failure
from ..gpu.libraries import GKE_DRIVER_ROOT
from ..system.commands import SYSTEM_PATH, run

# What nvidia-smi and the driver's libraries expect of any image.
C_LIBRARY_PARTS = ["libpthread.so.0", "libdl.so.2", "libm.so.6", "librt.so.1"]
DRIVER_PLACE = "/usr/local/nvidia"  # Where GKE mounts the driver, and where CUDA's images look for it.
MOUNT_REQUEST = "/var/run/nvidia-container-devices"
PYTHON = os.path.realpath(sys.executable)
COMMAND = [PYTHON, "-I", "-S", "-B", "/probe.py", "container"]
DEV_OPTIONS = ["nosuid", "mode=755"]
SECONDS = 60

# Inside a kind node: the host's files, as `kind.host_python` has mounted them.
host_files: Optional[List[Tuple[str, str]]] = None


def python_files() -> List[Tuple[str, str]]:
    """Return the host path and the container path of each file that Python needs."""
    if host_files == []:
        raise Failure("using the host's Python in a kind node needs Linux 5.2 or later")
    if host_files:
        return host_files
    importlib.import_module("ctypes.util")  # With it, we have loaded every extension that the probe will.
    files = (getattr(module, "__file__", None) or "" for module in list(sys.modules.values()))
    linked = run(["ldd", PYTHON, *(path for path in files if path.endswith(".so"))])
    libraries = {os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", linked.output)}
    if not libraries:
        raise Failure("ldd cannot list Python's libraries: " + linked.stderr_tail())
    for libc in [path for path in libraries if os.path.basename(path) == "libc.so.6"]:
        libraries.update(os.path.join(os.path.dirname(libc), name) for name in C_LIBRARY_PARTS)
    standard_library = [path for path in sys.path if os.path.isabs(path)]
    paths = sorted({PYTHON, *libraries, *standard_library})
    return [(os.path.realpath(path), path) for path in paths if os.path.exists(path)]


class Bundle:
    """One test container. `request` says by which access method it asks for GPUs."""

    def __init__(self, directory: str, request: Dict[str, Any], python: List[Tuple[str, str]]) -> None:
        self.directory, self.name, self.request = directory, os.path.basename(directory), request
        self.rootfs, self.output, self.errors = (directory + end for end in ("/rootfs", "/output", "/errors"))
        by, devices = request["by"], request["devices"]
        self.mounts = [*python, *((self.rootfs + path, path) for path in ("/probe.py", "/etc/ld.so.conf"))]
        self.environment = {"PATH": SYSTEM_PATH, "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        if by in ("envvar", "privileged"):
            self.environment["NVIDIA_VISIBLE_DEVICES"] = ",".join(devices)
        if by == "volume-mounts":
            self.environment["NVIDIA_VISIBLE_DEVICES"] = MOUNT_REQUEST
            names = ("cdi/" + name.replace("=", "/") if "=" in name else name for name in devices)
            self.mounts += [("/dev/null", MOUNT_REQUEST + "/" + name) for name in names]
        self.nodes: List[str] = devices if by == "paths" else []
        if self.nodes:
            self.mounts.append((GKE_DRIVER_ROOT, DRIVER_PLACE))
            self.environment.update(
                PATH=f"{DRIVER_PLACE}/bin:{SYSTEM_PATH}", LD_LIBRARY_PATH=DRIVER_PLACE + "/lib64"
            )
        # This one capability is what the toolkit means by privileged.
        self.capabilities = ["SYS_ADMIN"] if by == "privileged" else []
        self.cdi_devices: List[str] = devices if by == "cdi" else []
        prefix = request["annotation"]
        self.annotations = {prefix + "gpunode_check": ",".join(devices)} if prefix else {}

    def write(self, probe: str) -> None:
        for name in ("etc/ld.so.conf.d", "tmp", "usr/bin"):
            os.makedirs(os.path.join(self.rootfs, name))
        for name, text in (("probe.py", probe), ("etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")):
            with open(os.path.join(self.rootfs, name), "w", encoding="utf-8") as file:
                file.write(text)

    @property
    def variables(self) -> List[str]:
        return ["=".join(pair) for pair in self.environment.items()]

    def spec(self, rootfs: str, systemd_cgroup: bool) -> Dict[str, Any]:
        """Return an OCI spec, for where the engine cannot be asked to make one."""
        if self.cdi_devices or self.annotations or self.nodes:
            task = "add the devices" if self.nodes else "resolve CDI names"
            raise Failure(f"only the engine can {task}, and gpunode could not start a test pod in it")
        return {
            "ociVersion": "1.0.2",
            "root": {"path": rootfs},
            "mounts": [
                {"type": "proc", "source": "proc", "destination": "/proc"},
                {"type": "tmpfs", "source": "tmpfs", "destination": "/dev", "options": DEV_OPTIONS},
                {"type": "sysfs", "source": "sysfs", "destination": "/sys", "options": ["nosuid", "ro"]},
                *(
                    {"type": "bind", "source": source, "destination": place, "options": ["bind", "ro"]}
                    for source, place in self.mounts
                ),
            ],
            "process": {
                "user": {"uid": 0, "gid": 0},
                "cwd": "/",
                "args": COMMAND,
                "env": self.variables,
                "capabilities": {"bounding": ["CAP_" + name for name in self.capabilities]},
                "noNewPrivileges": True,
            },
            "linux": {
                "cgroupsPath": self.cgroup(systemd_cgroup),
                "namespaces": [{"type": kind} for kind in ("pid", "ipc", "uts", "mount", "network")],
                "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            },
        }

    def cgroup(self, by_systemd: bool) -> str:
        return ("system.slice:gpunode:" if by_systemd else "/") + self.name
