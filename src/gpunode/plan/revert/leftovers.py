"""What an uninstall removes after it has reverted every run, and what stays."""

import re
from collections.abc import Iterator

from gpunode.model.edits import Disruption
from gpunode.model.snapshot.record import Record
from gpunode.onhost.change import own_files
from gpunode.plan.bootstrap.driver import kernel, options, stage
from gpunode.plan.bootstrap.driver.recipes import is_of_driver

# How the history's entry of a bootstrap begins the steps that change packages.
INSTALL, HOLD, RELEASE = "install ", "hold ", "release the hold on "
_ENGINE = re.compile(r"(containerd|docker)(\.io)?|docker(-ce)?(-cli)?|moby-engine")
_OF_A_BOOTSTRAP = re.compile("gpunode-(driver|nvlink|condition)")  # The first release kept no record of one.
_LOSSES = {
    options.FILE: "the driver lacks the options that this machine needs from the next boot on",
    kernel.DKMS_FILE: "DKMS lacks the right compiler, and cannot build the driver for the next kernel",
    stage.NVLINK5_MODULES: "Fabric Manager lacks ib_umad at the next boot, and CUDA then does not start",
}
_NOUVEAU = "nouveau can take the GPUs at the next boot, and NVIDIA's driver then does not load"
_VFIO = "NVIDIA's driver can take the cards of virtual machines at the next boot"
_KERNEL = re.compile(r"kernel|linux-")


class InstalledPackage(Record):
    version: str
    is_held: bool


class Image(Record):
    path: str
    rebuild: tuple[str, ...]  # The command. It is empty if the image could not be listed.


class Leftovers(Record):
    """What `onhost.collect.leftovers` has found on a host or a kind node."""

    manager: str
    installed: dict[str, InstalledPackage] | None
    steps: list[str]  # Those of all bootstraps and package fixes in the history, oldest first.
    settings: list[str]  # gpunode's own files that the revert removes.
    files: list[str]  # Those that go after it.
    moves: dict[str, str]  # The source lists that get their names back.
    keys: dict[str, str]  # Each with why it stays, or "" if it goes.
    images: list[Image]
    state: list[str]
    kept: dict[str, str]  # This and the next give the reason for each file.
    edited: dict[str, str]
    unrecorded: list[str]  # gpunode's own files of which neither the journal nor the history knows.
    references: dict[str, str]  # The files of others, each with a file of ours that it needs.
    only_blacklist: str  # Our file without which nothing blocks nouveau.
    for_virtual_machines: list[str]  # Our files that have vfio-pci load first.

    def _steps(self) -> Iterator[tuple[str, str]]:
        for step in self.steps:
            if found := re.fullmatch(f"({INSTALL}|{HOLD}|{RELEASE})(.+?)(?:, in place of .*)?", step):
                yield from ((found[1], package.split()[0]) for package in found[2].split(", "))

    @property
    def packages(self) -> dict[str, InstalledPackage]:
        """The installed packages that gpunode asked for, and those of the driver, toolkit and engine."""
        named = {name for _, name in self._steps()}
        return {
            name: package
            for name, package in sorted((self.installed or {}).items())
            if name in named or is_of_driver(name) or _ENGINE.fullmatch(name)
        }

    @property
    def holds(self) -> list[str]:
        """The holds that gpunode made. One that it first released, to change the package, is the user's."""
        first: dict[str, str] = {}
        for verb, name in self._steps():
            if verb != INSTALL:
                first.setdefault(name, verb)
        return [
            name for name, package in self.packages.items() if package.is_held and first.get(name) == HOLD
        ]

    def blockers(self) -> Iterator[str]:
        """Yield a sentence for each thing of the user's that would be lost or would break."""
        for path, reason in self.edited.items():
            if path in (*self.settings, *self.files):
                yield (
                    f"{path} is gpunode's own file, but {reason.partition(', and')[0]}. Move what you want "
                    "to keep to a file without gpunode in its name, and remove this one."
                )
        for user, path in self.references.items():
            yield f"{user} needs {path}, which is gpunode's. Take that out of it, or give it a copy."
        if self.installed is None and any(verb == HOLD for verb, _ in self._steps()):
            yield "The package database cannot be read, so gpunode cannot release its holds."

    def risks(self) -> list[Disruption]:
        """Return what the installed driver loses. No rule can see that ahead of time."""
        losses = {path: _LOSSES[path] for path in self.settings if path in _LOSSES}
        losses |= dict.fromkeys(self.for_virtual_machines, _VFIO)
        if self.only_blacklist:
            losses[self.only_blacklist] = _NOUVEAU
        return [
            Disruption(
                path,
                f"Without {path}, {loss}. To prevent that, {self._way_to_keep(path)}",
                disrupts_workloads=False,
            )
            for path, loss in losses.items()
        ]

    def _way_to_keep(self, path: str) -> str:
        step = f"first rename it to {path.replace('gpunode-', 'local-')}"
        if path == kernel.DRACUT_FILE:
            return f"{step}, and in it name the file of /etc/modprobe.d that now blocks nouveau"
        if path == kernel.MODPROBE_FILE and kernel.DRACUT_FILE in self.settings:
            return f"{step}. Rename {kernel.DRACUT_FILE} in the same way, and correct the path in it"
        return step

    def notices(self) -> Iterator[str]:
        if any(map(is_of_driver, self.holds)):
            yield (
                "Without the holds, a system update can replace the driver while it is loaded. New GPU "
                "containers then fail until a reboot (driver-library-mismatch)."
            )
        if any(map(_KERNEL.match, self.holds)):
            yield (
                "Without the hold on the kernel, a system update can install one that the driver's signed "
                "modules do not fit. The host then boots without its GPUs."
            )
        if stage.FABRIC_CONDITION in self.settings:
            yield "Without NVSwitches, Fabric Manager will fail at each boot until you disable it."
        if any(path.startswith(own_files.REPOSITORY_DIRECTORIES) for path in self.files):
            yield "The packages from gpunode's repositories get no more updates, until you add your own."
        if of_applies := [path for path in self.unrecorded if not _OF_A_BOOTSTRAP.search(path)]:
            yield (
                f"The host has no record of the run that wrote {', '.join(of_applies)}. If that run "
                "also edited other files, such as an engine's config, those edits stay."
            )
        if self.state:
            yield "An uninstall cannot be reverted, because it removes the backups and the history."
