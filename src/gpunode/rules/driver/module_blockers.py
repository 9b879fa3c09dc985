"""The reasons why modprobe would fail to load one of NVIDIA's modules."""

from gpunode.model.gpu import card_kinds
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.kernel import Kernel
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.rules.driver.kernel_facts import last_logged, library_version
from gpunode.rules.rule import Fault

# Not "module verification failed", after which the kernel loads the module all the same.
REFUSED_SIGNATURE = r"Loading of .*module.* is rejected|unsigned module loading is restricted"
REFUSED_CARD = (
    r"NVRM: .*(not supported by|probe routine failed|None of the NVIDIA|No NVIDIA GPU found|Legacy drivers)"
)
REFUSED_BUILD = r"^nvidia: (Unknown symbol|disagrees about version|version magic)"
HEADERS = {
    "debian": "apt-get install linux-headers-{release}",
    "fedora": "dnf install kernel-devel-{release}",
    "rhel": "dnf install kernel-devel-{release}",
    "suse": "zypper install kernel-{flavour}-devel",
}
DRIVERS = {
    "ubuntu": "ubuntu-drivers install --gpgpu",
    "debian": "apt-get install nvidia-driver",
    "fedora": "dnf install nvidia-open",
    "rhel": "dnf install nvidia-open",
    "suse": "zypper install nvidia-open",
}
ENROL = (
    "enrol the key with `mokutil --import`; the next boot asks you to confirm at the console. If `mokutil "
    "--test-key` says that it is enrolled already, this kernel does not trust such keys, so boot another."
)
INITRAMFS = {"debian": "update-initramfs -u", "fedora": "dracut -f", "rhel": "dracut -f", "suse": "dracut -f"}

# The modules to blacklist, where a PCI driver has another name.
MODULES_OF = dict.fromkeys(("NovaCore", "nova_core", "nova-core"), ("nova_core", "nova_drm"))


def _how(kernel: Kernel, commands: dict[str, str], release: str = "") -> str:
    release = release or kernel.release
    command = next((commands[name] for name in kernel.distributions if name in commands), "")
    flavour = release.rpartition("-")[2]
    return command and f" (`{command.format(release=release, flavour=flavour)}`)"


def how_to_build(kernel: Kernel, release: str, has_headers: bool) -> Fault:
    """Return what is known of why an installed kernel lacks the modules, and the step that gives it them."""
    if not kernel.dkms:
        return Fault("", f"Install the driver's module package for {release}.")
    evidence = f"DKMS has {', '.join(source.name for source in kernel.dkms)}"
    evidence += "." if has_headers else ", but this kernel's headers are not installed."
    first = "Run" if has_headers else f"Install the headers{_how(kernel, HEADERS, release)}, then run"
    failures = "".join(f" A build has failed: read {source.log}." for source in kernel.dkms if source.log)
    return Fault(evidence, f"{first} `dkms autoinstall -k {release}`.{failures}")


def _other_driver(kernel: Kernel) -> Fault | None:
    taken = {card: owner for card, owner in kernel.card_owners.items() if owner not in ("", NVIDIA)}
    owners = {card: owner for card, owner in taken.items() if card not in kernel.cards_for_virtual_machines}
    if not owners:
        return None
    names, ban = " and ".join(sorted(set(owners.values()))), kernel.ban_of("nouveau")
    modules = sorted({module for owner in owners.values() for module in MODULES_OF.get(owner, (owner,))})
    evidence, first = (
        f"The {names} driver has claimed {', '.join(owners)}.",
        f"Blacklist {' and '.join(modules)} in /etc/modprobe.d, rebuild",
    )
    if ban and names == "nouveau" and not ban.is_heeded:
        evidence += (
            f" modprobe ignores `{ban.line}` in {ban.place}, because it reads quotes, a carriage return, a "
            "byte-order mark or a comment with no space before it as part of a word."
        )
        first = "Retype that line with no extra characters and a Unix line ending, rebuild"
    elif ban and names == "nouveau":
        evidence += (
            f" nouveau was loaded although {ban.place} has `{ban.line}`, most likely by an older initramfs."
        )
        first = "Rebuild"
    return Fault(evidence, f"{first} the initramfs{_how(kernel, INITRAMFS)}, and then drain and reboot.")


def not_built(host: HostState, kernel: Kernel, module: str) -> Fault | None:
    if kernel.build is None:
        return Fault(
            f"/lib/modules/{kernel.release} has no modules.dep, so modprobe finds no module.",
            "If an upgrade has removed the running kernel, drain and reboot. Otherwise run `depmod`.",
        )
    if module in kernel.build.files:
        return None
    others = [build.release for build in kernel.builds if module in build.files]
    if not (others or kernel.dkms or (host.driver and host.driver.library)):
        what = f"the driver{_how(kernel, DRIVERS)}"
        if card_kinds.is_vgpu_guest(host.snapshot):
            what = "the vGPU guest (GRID) driver of the cloud or hypervisor, since this GPU is a vGPU"
        return Fault(
            "No NVIDIA driver is installed: there is no module, DKMS source or library.",
            f"Install {what}, unless a driver container or the GPU Operator is about to provide it.",
        )
    evidence = f"The {module} module is not built for the running kernel, {kernel.release}"
    evidence += f", only for {', '.join(others)}." if others else "."
    step = how_to_build(kernel, kernel.release, kernel.has_headers)
    evidence, remedy = f"{evidence} {step.evidence}".strip(), step.remedy
    if others and others[-1] == kernel.builds[-1].release:
        to_stay = remedy[0].lower() + remedy[1:]
        remedy = f"Drain and reboot into {others[-1]}. If you must stay on this kernel, {to_stay}"
    return Fault(evidence, remedy)


def banned(kernel: Kernel, module: str) -> Fault | None:
    if not (ban := kernel.ban_of(module)):
        return None
    return Fault(
        f"The {module} module is blacklisted: {ban.place} has `{ban.line}`.",
        "If the module should load, remove that entry, and then run gpunode again."
        + ("" if ban.place.startswith("/") else " The removal takes effect only after a reboot."),
    )


def cannot_load(kernel: Kernel) -> Fault | None:
    """Return a fault if this host can load no module at all, whatever is on its disk."""
    if kernel.is_in_lxc:
        return Fault(
            "This is an LXC container, which shares its host's kernel.",
            "Load the module on the LXC host, pass the NVIDIA device nodes to this container, and restart "
            "the container.",
        )
    if kernel.loads_no_modules:
        return Fault(
            "kernel.modules_disabled is 1, so no module loads until the next boot.",
            "List nvidia and nvidia-uvm in /etc/modules-load.d, and then drain and reboot.",
        )
    return None


def _signature(host: HostState, kernel: Kernel) -> Fault | None:
    line = last_logged(host, REFUSED_SIGNATURE)
    if "unsigned" in line and kernel.build and kernel.build.is_signed:
        line = ""  # The kernel does not name the module, and this one has a signature.
    is_unsigned = kernel.build is not None and kernel.build.is_signed is False
    if not line and not (is_unsigned and kernel.demands_signatures):
        return None
    policy = "Secure Boot is on" if kernel.secure_boot else "The kernel demands signed modules"
    proof = f"the kernel has refused a module: `{line}`" if line else "the nvidia module is not signed"
    return Fault(
        f"{policy}, and {proof}.",
        "Install the signed nvidia module of your distribution, and then run `modprobe nvidia`. If there is "
        f"none, sign the module and {ENROL}",
    )


def failed_attempt(host: HostState) -> Fault | None:
    if line := last_logged(host, REFUSED_BUILD):
        return Fault(
            f"The module on disk does not fit this kernel: `{line}`.",
            "Rebuild or reinstall the module for this kernel, and then run `modprobe nvidia`.",
        )
    if not (line := last_logged(host, REFUSED_CARD)):
        return None
    return Fault(
        f"An earlier attempt to load the module failed: `{line}`.",
        "Read the NVRM lines in `journalctl -k`. If they say that the card is not supported, install an "
        "open or proprietary driver series that supports it. Then run `modprobe nvidia`.",
    )


def _unfit_libraries(host: HostState, kernel: Kernel) -> Fault | None:
    on_disk, wanted = kernel.build.version if kernel.build else "", library_version(host)
    if host.driver and host.driver.library and (not on_disk or wanted in ("", on_disk)):
        return None
    libraries = f"the libraries are {wanted}" if wanted else "libnvidia-ml.so.1 is not installed"
    return Fault(
        f"The module on disk is {on_disk or 'present'}, but {libraries}.",
        "Install the module and the libraries at the same version, and then run gpunode again.",
    )


def blockers(host: HostState, kernel: Kernel) -> list[Fault]:
    """Return everything that keeps nvidia from loading, so that one reboot is enough to fix it all."""
    barrier = cannot_load(kernel)
    if barrier and kernel.is_in_lxc:
        return [barrier]
    lasting = [not_built(host, kernel, NVIDIA), _other_driver(kernel), banned(kernel, NVIDIA), barrier]
    of_the_file = [] if lasting[0] else [_signature(host, kernel), _unfit_libraries(host, kernel)]
    return list(filter(None, lasting + of_the_file)) or list(filter(None, [failed_attempt(host)]))
