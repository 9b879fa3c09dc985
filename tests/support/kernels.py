"""A kernel for a made-up `Host`: files under its /proc and /sys, read by the real collector."""

import platform
import shutil

from gpunode.onhost.collect import kernel
from gpunode.onhost.gpu import kernel_modules
from gpunode.onhost.system import sysctl
from gpunode.onhost.system.tree import Tree
from tests.support.hosts import RUNTIME, TOOLKIT_CONFIG, Host

CARD = "0000:00:04.0"
RELEASE, NEWER = platform.release(), "999.1.0-1-generic"
LAB = "/usr/lib/gpunode-lab"


class KernelHost(Host):
    """A healthy k3s host with a driver of its own, until a test says otherwise."""

    def __init__(self, root):
        super().__init__(root)
        self.k3s().runs(nvidia=RUNTIME)
        self.write("/etc/os-release", 'ID=ubuntu\nID_LIKE="debian"\n')
        self.write("/sys/fs/cgroup/cgroup.controllers", "cpu\n").caches("/usr/lib64/libnvidia-ml.so.1")
        self.write("/usr/lib64/libnvidia-ml.so.1", "").card("nvidia").mode("jit-cdi")
        self.modinfo = {}  # By release, since no program runs on a tree.
        self.built(RELEASE).module("nvidia", 1, "nvidia_uvm").module("nvidia_uvm")
        for key, value in {sysctl.INSTANCES: 128, sysctl.WATCHES: 8192, sysctl.JIT_HARDEN: 0}.items():
            self.tunable(key, value)
        self.logs()

    def mode(self, name, lines=""):
        return self.write(TOOLKIT_CONFIG, f'nvidia-container-runtime.mode = "{name}"\n{lines}')

    def caches(self, *paths):
        return self.write("/etc/ld.so.cache", "glibc-ld.so.cache1.1\0" + "".join(f"{one}\0" for one in paths))

    def card(self, owner, address=CARD):
        link = self.write(f"/sys/bus/pci/devices/{address}/driver_override", "(null)\n").path(
            f"/sys/bus/pci/devices/{address}/driver"
        )
        link.unlink(missing_ok=True)
        if owner:
            link.symlink_to(f"../../../bus/pci/drivers/{owner}")
        self.driver["pci_gpus"] = sorted({*self.driver["pci_gpus"], address})
        return self

    def built(self, release, names=("nvidia.ko", "nvidia-uvm.ko"), version="550.1", is_signed=True):
        for name in names:
            self.write(f"/lib/modules/{release}/updates/{name}", "")
        self.modinfo[release] = {"version": version, "is_signed": is_signed}
        return self.write(
            f"/lib/modules/{release}/modules.dep", "".join(f"updates/{one}:\n" for one in names)
        )

    def module(self, name, references=0, *holders):
        for holder in holders:
            self.write(f"/sys/module/{name}/holders/{holder}", "")
        return self.write(f"/sys/module/{name}/refcnt", f"{references}\n")

    def unloaded(self):
        shutil.rmtree(self.path("/sys/module"))
        self.driver.update(loaded=False, module_version="", nvml={"skipped": "the module is not loaded"})
        self.driver["devices"]["nodes"] = []
        return self.card("")

    def tunable(self, key, value):
        return self.write(sysctl.path_of(key), f"{value}\n")

    def logs(self, *texts, age=60):
        self.state["kernel_log"] = {"lines": [{"seconds_ago": age, "text": text} for text in texts]}
        return self

    def process(self, pid, instances, uid=0, parent=1, watches=0, name="shim"):
        self.write(
            f"/proc/{pid}/status", f"Name:\t{name}\nPPid:\t{parent}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n"
        )
        self.path(f"/proc/{pid}/fd").mkdir()
        self.path(f"/proc/{pid}/fd/0").symlink_to("/dev/null")
        for descriptor in range(3, 3 + instances):
            self.path(f"/proc/{pid}/fd/{descriptor}").symlink_to("anon_inode:inotify")
            self.write(f"/proc/{pid}/fdinfo/{descriptor}", "pos:\t0\n" + "inotify wd:1 ino:2\n" * watches)
        return self

    def request(self, request):
        wants_base = any(kind == "base" for group in request.get("reads", ()) for kind, _ in group["paths"])
        seen = kernel.describe(Tree(str(self.root)), self.driver, always=wants_base)
        for build in seen["builds"] if seen else []:
            build.update(self.modinfo[build["release"]] if kernel_modules.NVIDIA in build["files"] else {})
        self.state["kernel"] = seen
        return super().request(request)

    def unchecked(self, rule):
        return next((one.reason for one in self.plan().not_checked if one.rule == rule), None)
