"""A made-up host with no driver: files for the real collector, and a model of what each action does."""

import dataclasses
import gzip
import os
import shutil
from unittest import mock

from gpunode.fleet.host_reader import snapshot_in
from gpunode.model import distributions
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.toolkit import install as toolkit
from gpunode.onhost.collect import base_packages
from gpunode.onhost.gpu import kernel_modules
from gpunode.onhost.system.tree import Tree
from gpunode.plan.bootstrap import actions, plan
from gpunode.plan.bootstrap.driver import kernel as driver_kernel
from gpunode.plan.bootstrap.driver.recipes import release_in
from tests.support.kernels import CARD, KernelHost

RELEASE = "6.1.0-41.1-amd64"  # Every distribution can read this as one of its own.
OLD, NEW, NEWEST = "570.195.03", "580.196.11", "595.112.13"
T4, V100, K80, B200, GH200 = 0x1EB8, 0x1DB4, 0x102D, 0x2901, 0x2342
PERSISTENCED, FABRIC = "nvidia-persistenced.service", "nvidia-fabricmanager.service"
# Spelled out here, so that the product's table is checked against something.
NAMES = {
    "ubuntu": "nvidia-utils-B-server nvidia-headless-no-dkms-B-server nvidia-headless-no-dkms-B-server-open "
    "libnvidia-encode-B-server nvidia-dkms-B-server nvidia-dkms-B-server-open nvidia-fabricmanager-B "
    "libnvidia-nscq-B",
    "debian": "nvidia-driver-cuda nvidia-persistenced nvidia-kernel-open-dkms nvidia-kernel-dkms libcuda1 "
    "nvidia-fabricmanager libnvidia-nscq",
    "rhel": "nvidia-driver-cuda nvidia-persistenced kmod-nvidia-open-dkms kmod-nvidia-latest-dkms "
    "nvidia-fabricmanager libnvidia-nscq",
    "suse": "nvidia-compute-utils-G06 nvidia-persistenced nvidia-open-driver-G06 nvidia-driver-G06 "
    "nvidia-fabricmanager libnvidia-nscq",
}


class BareHost(KernelHost):
    def __init__(self, root, id="debian", version="12", architecture="x86_64"):
        super().__init__(root)
        shutil.rmtree(self.path("/lib/modules"))
        self.unloaded().built(RELEASE, names=()).gpu(T4)
        self.driver["library"] = ""
        self.write("/etc/os-release", f'ID="{id}"\nVERSION_ID="{version}"\n')
        self.write(f"/boot/initrd.img-{RELEASE}", "old")
        self.distribution = distributions.find(id, version) or distributions.DISTRIBUTIONS[0]
        self.manager = self.distribution.manager
        self.write(
            "/var/lib/dpkg/info/dpkg.list" if self.manager == "apt" else f"/usr/bin/{self.manager}", ""
        )
        # Time is a count of steps, since a file's own is too coarse.
        self.clock, self.times, self.packages, self.held, self.done = 1000, {}, {}, set(), []
        self.base = {"architecture": architecture, "booted": 999, "refreshed": None, "space": {}}
        self.units, self.builds_fail, self.loads_nouveau = {}, False, False
        self.state_of_new_units = "inactive"
        empty = Base(distribution="", version="", architecture="", kernel=RELEASE)
        self.headers = driver_kernel.header_package(empty, self.distribution, RELEASE)
        self.upstream = {"dkms": ["3.0-1"], self.headers[0]: [self.headers[1] or "6.1-1"]}
        self.upstream.update({"python3-dnf-plugin-versionlock": ["4.3.0-1"], "zstd": ["1.5.7-1"]})
        self.upstream["kernel-modules-extra"] = self.upstream.get("kernel-devel", [])[:]
        for release in (OLD, NEW, NEWEST):
            self.publish(release, NAMES[self.distribution.family].replace("-B", f"-{release[:3]}"))

    def publish(self, release, names):
        for name in names.split():
            self.upstream.setdefault(name, []).append(f"{release}-1")
        return self

    def device(self, address, vendor, kind, device):
        values = {"vendor": f"{vendor:#06x}", "class": f"{kind:#08x}", "device": f"{device:#06x}"}
        for name, value in values.items():
            self.write(f"/sys/bus/pci/devices/{address}/{name}", value + "\n")
        return self

    def gpu(self, device, owner="", address=CARD):
        return self.device(address, 0x10DE, 0x030200, device).card(owner, address)

    def secure_boot(self):
        self.write(kernel_modules.SECURE_BOOT, "\x06\0\0\0\x01")
        return self.write("/sys/kernel/security/lockdown", "none [integrity] confidentiality\n")

    def has_driver(self, release, is_open=True):
        self.driver["library"] = f"/usr/lib64/libnvidia-ml.so.{release}"
        self.on_disk = (release, is_open)
        return self.build(RELEASE)

    def build(self, kernel):
        self.times[f"/lib/modules/{kernel}/updates/nvidia.ko"] = self.clock
        return self.built(kernel, version=self.on_disk[0])

    def load(self):
        release, is_open = self.on_disk
        self.driver.update(loaded=True, module_version=release)
        self.write("/proc/driver/nvidia/version", "Open Kernel Module" if is_open else "Kernel Module")
        return self.card("nvidia")

    def request(self, request):
        self.write(
            "/var/lib/dpkg/status" if self.manager == "apt" else "/unused",
            "".join(
                f"Package: {name}\nStatus: {'hold' if name in self.held else 'install'} ok installed\n"
                f"Version: {version}\n\n"
                for name, version in self.packages.items()
            ),
        )
        uname = os.uname_result(("Linux", "bare", RELEASE, "#1", self.base["architecture"]))
        with mock.patch("platform.release", return_value=RELEASE), mock.patch("os.uname", return_value=uname):
            reply = super().request(request)
        snapshot = reply["snapshot"]
        for name, state in self.units.items():
            snapshot["units"].get(name, {}).update(state)
        if base := snapshot.get("base"):
            base.update(self.base, now=self.clock, changed=self.times)
            for release, image in base["initramfs"].items():
                image["changed"] = self.times.get(release, 0)
            if self.manager != "apt":
                listing = "".join(f"{name} {version}\n" for name, version in self.packages.items())
                base["installed"] = base_packages.of_rpm(Tree(str(self.root)), listing)
        return reply

    def node(self, **settings):
        """With no engine, which would take most of the time to look for."""
        reads = [dataclasses.asdict(group) for group in (*plan.READS, toolkit.READS)]
        return HostState(snapshot_in(self.request({"reads": reads})), self.session(**settings).settings)

    def stages(self, **settings):
        """The first three."""
        return plan.stages(self.node(**settings))[:3]

    def blockers(self, **settings):
        return [f"{one.evidence} {one.remedy}" for stage in self.stages(**settings) for one in stage.blockers]

    def bootstrap(self, steps=100, **settings):
        """As the runner does it. Stops after `steps` actions, or at blockers, which it returns."""
        seen = []
        while True:
            stages = self.stages(**settings)
            if blockers := [f"{one.evidence} {one.remedy}" for stage in stages for one in stage.blockers]:
                return blockers
            todo = next((stage.actions for stage in stages if stage.actions), ())
            if not todo:
                return []
            assert todo not in seen, "no progress"
            seen.append(todo)
            for action in todo:
                if not steps:
                    return []
                steps -= 1
                self.clock += 1
                self.done.append(action)
                getattr(self, f"_do_{type(action).__name__.lower()}")(action)

    def did(self, kind):
        return [one for one in self.done if isinstance(one, kind)]

    def ran(self):
        return [one.argv[0] for one in self.did(actions.RunCommand)]

    def _do_putfile(self, action):
        self.write(action.path, action.text, action.mode).times[action.path] = self.clock

    def _do_fetch(self, action):
        self.write(action.path, "key")

    def _do_refresh(self, action):
        self.base["refreshed"] = self.clock
        if self.path("/etc/yum.repos.d/gpunode-epel.repo").exists():
            self.upstream["dkms"] = ["3.2-1"]
        offers = [(name, one) for name, versions in self.upstream.items() for one in versions]
        if self.manager == "apt":
            sources = [one.url.partition("//")[2] for one in self.node().snapshot.system.sources]
            name = "".join(sources[:1]).replace("/", "_")
            text = "".join(f"Package: {name}\nSize: 1\nVersion: {version}\n\n" for name, version in offers)
            self.write(f"/var/lib/apt/lists/{name}_Packages", text)
            return
        text = "".join(
            '<name>{}</name>\n<arch>noarch</arch>\n<version epoch="3" ver="{}" rel="{}"/>'.format(
                name, *version.rsplit("-", 1)
            )
            for name, version in offers
        )
        directory = (
            "dnf/gpunode-driver-0123456789abcdef" if self.manager == "dnf" else "zypp/raw/gpunode-driver"
        )
        self.write("/var/cache/dnf/gpunode-epel-0123456789abcdef/repodata/0-primary.xml", "")
        self.write(f"/var/cache/{directory}/repodata/0-primary.xml.gz", gzip.compress(text.encode()))

    def _do_install(self, action):
        self.held -= set(action.changes_held)
        self._lock()
        for name in action.replaces:
            assert name not in self.held
            del self.packages[name]
        for name, version in action.versions:
            assert name not in self.held
            assert not version or version in self.upstream[name]
            self.packages[name] = version or self.upstream.get(name, ["1-1"])[-1]
        names = dict(action.versions)
        if "almalinux-release-nvidia-driver" in names:
            self.publish(NEW, "kmod-nvidia-open").publish(NEWEST, "kmod-nvidia-open")
            return
        if any("epel-release" in name for name in names):
            self.upstream["dkms"] = ["3.2-1"]
            return
        if self.headers[0] in names:
            self.write(f"/lib/modules/{RELEASE}/build/Makefile", "")
        for unit in [PERSISTENCED] + [FABRIC] * any("fabric" in name for name in names):
            self.write(f"/etc/systemd/system/{unit}", "[Service]\nExecStart=/bin/true\n")
            self.units.setdefault(unit, {"active": self.state_of_new_units, "enabled": False})
        modules = [
            name
            for name in names
            if "nvidia" in name
            and any(word in name for word in ("dkms", "kmod", "driver-G06", "linux-modules"))
        ]
        if modules:
            release = next(filter(None, map(release_in, names.values())))
            self.has_driver(release, any("open" in name for name in modules))
            if "dkms" in self.packages:
                self.write(f"/var/lib/dkms/nvidia/{release}/source", "").write(
                    "/var/lib/dkms/mok.pub", "CERT"
                )
            if self.builds_fail:
                self.built(RELEASE, names=()).write(f"/var/lib/dkms/nvidia/{release}/build/make.log", "")

    def _lock(self):
        if self.manager == "dnf":
            locks = "".join(f"{name}-3:{self.packages[name]}.*\n" for name in self.held)
            self.write("/etc/dnf/plugins/versionlock.list", locks)
        elif self.manager == "zypper":
            self.write(
                "/etc/zypp/locks", "".join(f"type: package\nsolvable_name: {one}\n\n" for one in self.held)
            )

    def _do_hold(self, action):
        self.held |= set(action.names)
        self._lock()

    def _do_service(self, action):
        self.units[action.unit]["enabled"] = True
        if action.state == "running":
            assert self.driver["loaded"]
            self.units[action.unit]["active"] = "active"

    def _do_runcommand(self, action):
        if action.argv[0] in ("update-initramfs", "dracut"):
            self.times[action.argv[-1]] = self.clock
        elif action.argv == ("modprobe", "nvidia"):
            self.load()
        elif action.argv[0] == "dkms":
            self.build(action.argv[-1])

    def _do_reboot(self, action):
        self.base["booted"] = self.clock
        shutil.rmtree(self.path("/proc/driver"), ignore_errors=True)
        if not self.loads_nouveau and "nvidia.ko" in self.read(f"/lib/modules/{RELEASE}/modules.dep"):
            self.load()
