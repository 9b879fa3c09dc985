"""Loads the host's own driver, unless a driver container is responsible for that."""

from gpunode.model.edits import Edit, LoadModule, NoSafeFixError, Notice, SetBlock
from gpunode.model.gpu.devices import DeviceSetup
from gpunode.model.host_state import HostState
from gpunode.model.operator.state import DRIVER
from gpunode.model.snapshot.kernel import Kernel
from gpunode.model.snapshot.reads import Reads
from gpunode.onhost.gpu.kernel_modules import NVIDIA, UVM

BOOT_FILE = "/etc/modules-load.d/gpunode.conf"
BOTH_MODULES = "nvidia\nnvidia-uvm\n"
READS = Reads(paths=(("file", BOOT_FILE),))


def driver_container(host: HostState) -> str:
    """Return the evidence that a container loads the driver, or "" if there is none."""
    if DRIVER in host.operator.parts:
        return "the GPU Operator's driver pod is on this host"
    if driver := host.driver:
        for root in driver.roots:
            if root in driver.library_roots or driver.devices.root == root:
                return f"the driver is in {root}"
    for toolkit in host.toolkits:
        if root := toolkit.driver_root:
            return f"{toolkit.config_path} expects the driver in {root}"
    return ""


def load(host: HostState, kernel: Kernel) -> list[Edit]:
    """Return the edits that load nvidia and nvidia-uvm, now and at each boot."""
    assert host.driver
    if sign := driver_container(host):
        raise NoSafeFixError(
            f"gpunode does not load the module, because a driver container should: {sign}. Check that the "
            "driver container is running, and read its log."
        )
    has_uvm = bool(kernel.build and UVM in kernel.build.files) and not kernel.ban_of(UVM)
    edits: list[Edit] = [] if host.driver.loaded else [LoadModule(NVIDIA)]
    if has_uvm:
        edits.append(LoadModule(UVM))
    # Early in a boot, the driver could take a card before vfio-pci has it.
    # And nvidia-uvm would bring up an nvidia that is blacklisted, and was loaded by hand.
    if not kernel.cards_for_virtual_machines and not kernel.ban_of(NVIDIA):
        edits.append(SetBlock(BOOT_FILE, BOTH_MODULES if has_uvm else "nvidia\n"))
    links = ", and their links in /dev/char," if host.char_links.reason else ""
    edits.append(Notice(f"The device nodes in /dev{links} are created once each module is loaded."))
    return [*edits, *device_units(host)]


def device_units(host: HostState) -> list[Edit]:
    """Return the edits that install what makes the device nodes of a driver that is not loaded yet."""
    assert host.driver
    devices = DeviceSetup(host.snapshot, host.settings, host.toolkits, host.driver.devices, host.char_links)
    return devices.keep()
