from collections.abc import Iterator
from functools import partial

from gpunode.model.host_state import HostState
from gpunode.model.operator.state import DRIVER
from gpunode.model.platform import HOSTS
from gpunode.model.snapshot.kernel import Kernel
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.rules.driver import module_loading, nvml_errors, wsl
from gpunode.rules.driver.cards import verdicts
from gpunode.rules.driver.kernel_facts import last_logged
from gpunode.rules.driver.module_blockers import ENROL, blockers, failed_attempt, how_to_build
from gpunode.rules.rule import Fault, Rule

REMEDY = (
    "Run `modprobe nvidia`, unless a driver container is starting. If that fails, check `dkms status` and "
    "`mokutil --sb-state`, and look for nouveau in `lsmod`."
)
JETPACK_KERNEL = "the nvidia-l4t-kernel packages of one Jetson Linux release"
ON_JETSON = Fault(
    "This is a Jetson, and its nvgpu module is not loaded.",
    f"Run `modprobe nvgpu`. If the module is not found, install {JETPACK_KERNEL}, and reboot.",
)
# For a cloud's node that has no module on its disk.
LOADERS = {
    "GKE": "Read the log of the first init container of this Node's "
    "nvidia-gpu-device-plugin pod in kube-system. If the node pool has gpu-driver-version=disabled, set it "
    "to default.",
    "EKS": "Read `journalctl -b -u nvidia-kmod-load`. If there is no such unit, this is not the NVIDIA "
    "variant of the EKS image, so change the node group's AMI type.",
    "AKS": "Read /var/log/azure/cluster-provision.log. If the node pool was made with `--gpu-driver none`, "
    "install the GPU Operator.",
}


def _given_to_virtual_machines(host: HostState, kernel: Kernel) -> Fault:
    owners = ", ".join(f"{card} is bound to {owner}" for card, owner in kernel.card_owners.items())
    evidence = f"Every GPU is reserved for virtual machines: {owners}."
    remedy = (
        "If containers need a GPU, stop the virtual machine that uses the card, and remove the card from "
        "the device list of that driver."
    )
    if host.settings.count:
        return Fault(
            f"{evidence} But gpu_count is {host.settings.count}.", f"{remedy} Otherwise, set gpu_count=0."
        )
    return Fault(evidence, remedy, severity="advice", breaks="Nothing, unless containers should have a GPU.")


def _why_maybe_deliberate(host: HostState, kernel: Kernel) -> str:
    """Return a sign that the module was unloaded on purpose, or "" if there is none."""
    # People unload the driver to upgrade it, to reset a card, or to give a card to a virtual machine.
    if last_logged(host, r"NVRM: loading NVIDIA"):
        return "The module was loaded earlier in this boot, so someone has unloaded it."
    if kernel.has_control_node:
        return "/dev/nvidiactl still exists, so someone may have unloaded the module."
    log = host.snapshot.kernel_log
    if log is None or log.error or log.reaches_back is not None:
        return "The kernel log does not reach back to the boot, so someone may have unloaded the module."
    if kernel.cards_for_virtual_machines:
        cards = ", ".join(kernel.cards_for_virtual_machines)
        return f"Virtual machines use {cards}, and the other GPUs may be meant for them too."
    return ""


def _cause(host: HostState, kernel: Kernel, not_loaded: str) -> Fault:
    if DRIVER in host.operator.parts:
        return Fault(
            f"{not_loaded} The GPU Operator's driver pod should load it.",
            "Get the engine and the kubelet running, so that the driver pod can start. Do not load the "
            "module by hand.",
        )
    if host.platform.provider == "JetPack" and not (kernel.build and kernel.build.files):
        return Fault(
            f"{not_loaded} On a Jetson, JetPack provides it.", f"Install {JETPACK_KERNEL}, and reboot."
        )
    if host.platform.cloud and not (kernel.build and kernel.build.files):
        return Fault(
            f"{not_loaded} On {host.platform.cloud}, the cloud provides it.", LOADERS[host.platform.cloud]
        )
    found, causes = blockers(host, kernel), verdicts.causes(host)
    has_own_cause = any(blocker != failed_attempt(host) for blocker in found)
    if causes and not has_own_cause and not verdicts.spares_a_card(host):
        return Fault(not_loaded, "Follow the step for the card first.", symptom_of=causes)
    if found:
        evidence = " ".join([not_loaded, *(blocker.evidence for blocker in found)])
        return Fault(evidence, " Also: ".join(blocker.remedy for blocker in found))
    caution = _why_maybe_deliberate(host, kernel)
    is_built = f"The module is built for {kernel.release}, and nothing seems to block it."
    step = ("If nobody is working on the driver, run" if caution else "Run") + " `modprobe nvidia`."
    if kernel.demands_signatures:
        is_built = (
            f"The module is built for {kernel.release}. The kernel loads only signed modules, and gpunode "
            "cannot tell whether it trusts this one's key."
        )
        step += f" If the key is rejected, {ENROL}"
    return Fault(
        f"{not_loaded} {is_built} {caution}".strip(),
        step,
        partial(module_loading.load, host, kernel),
        on_request=bool(caution),
    )


def _not_built_for_next_boot(host: HostState, kernel: Kernel) -> Iterator[Fault]:
    # A driver container, or a cloud's installer, brings the module for whichever kernel has started.
    if not (kernel.build and NVIDIA in kernel.build.files) or module_loading.driver_container(host):
        return
    newest = [build for build in kernel.builds if build.has_image or build is kernel.build][-1]
    if NVIDIA in newest.files:
        return
    evidence = f"The newest kernel, {newest.release}, has no nvidia module"
    step = how_to_build(kernel, newest.release, newest.has_headers)
    if newest.has_headers and (logs := [source.log for source in kernel.dkms if source.log]):
        evidence += ", and a DKMS build has failed."
        remedy = (
            f"Read {logs[-1]} before you reboot. If the driver is too old for that kernel, upgrade it, or "
            f"keep booting {kernel.release}."
        )
    else:
        evidence, remedy = f"{evidence}. {step.evidence}".strip(), f"{step.remedy} Do this before you reboot."
    breaks = f"Nothing now, but no GPU works after a boot into {newest.release}."
    yield Fault(evidence, remedy, severity="warning", breaks=breaks)


def check(host: HostState) -> Iterator[Fault]:
    driver, kernel = host.driver, host.snapshot.kernel
    assert driver
    not_loaded = f"There is a GPU at {', '.join(driver.pci_gpus)}, but the nvidia module is not loaded."
    if driver.kernel_driver != NVIDIA:
        if not driver.loaded:
            yield wsl.WITHOUT_DEVICE if driver.kernel_driver == "dxg" else ON_JETSON
    elif kernel and kernel.gives_all_cards_to_virtual_machines:
        yield _given_to_virtual_machines(host, kernel)
    elif not driver.loaded:
        yield _cause(host, kernel, not_loaded) if kernel else Fault(not_loaded, REMEDY)
    else:
        for text in nvml_errors.errors_among(host, nvml_errors.DRIVER_NOT_LOADED):
            yield Fault(text, REMEDY, symptom_of=verdicts.causes(host))
        yield from _not_built_for_next_boot(host, kernel) if kernel else ()


RULE = Rule(
    id="kernel-module-not-loaded",
    severity="error",
    meaning="The host has a GPU, but the nvidia kernel module is not loaded, or is not built for the "
    "newest kernel.",
    breaks="Nothing can use the GPUs, on the host or in a container.",
    sign="`cat /proc/driver/nvidia/version` finds no file. `lspci -k -d 10de:` shows which driver has the "
    "card, and `modinfo nvidia` shows whether the module is built.",
    remedy="Load the module if it is there. Otherwise build it for this kernel, blacklist "
    "nouveau, or sign it with an enrolled key, as the evidence says.",
    avoid="Purging `*nvidia*`, which removes the container toolkit too; turning Secure Boot off as a first "
    "step; and unbinding a card from vfio-pci, which crashes the virtual machine that uses it.",
    symptoms=(
        "nvml error: driver not loaded",
        "Failed to initialize NVML: Driver Not Loaded",
        "couldn't communicate with the NVIDIA driver",
        "Module nvidia not found",
        "could not insert 'nvidia*': Key was rejected by service",
        "could not insert 'nvidia*': No such device",
        "Unable to load the kernel module 'nvidia.ko'",
        "NVMLError_DriverNotLoaded",
        "ERROR_DRIVER_NOT_LOADED",
        "NVIDIA driver is not loaded",
        "The NVIDIA probe routine was not called for",
        "None of the NVIDIA devices were initialized",
        "Module nvidia-current not found",
        "could not insert 'nvidia*': Required key not available",
        "could not insert 'nvidia*': Operation not permitted",
        "could not insert 'nvidia*': Exec format error",
        "Nouveau kernel driver is currently in use",
        "/proc/driver/nvidia/version: No such file or directory",
        "driver error: failed to process request",
        "Module nvidia* not found in directory",
        "Failed to find module 'nvidia",
        "nvidia: disagrees about version of symbol",
        "nvidia: Unknown symbol",
    ),
    vague_symptoms=(
        "Driver Not Loaded",
        "/proc/driver/nvidia/version does not exist",
        "Found no NVIDIA driver on your system",
        "Bad return status for module build on kernel",
        "Loading of unsigned module is rejected",
        "Key was rejected by service",
        "Required key not available",
        "kernel headers for kernel * cannot be found",
        "Unable to find the kernel source tree",
        "Kernel configuration is invalid",
        'An error occurred while performing the step: "Building kernel modules"',
        "dkms autoinstall*failed",
        "module verification failed",
        "already bound to vfio-pci",
    ),
    hints=("SecureBoot enabled",),
    deciding_hints=("Kernel driver in use: nouveau",),
    fixed="if it only needs loading; on request if someone may have unloaded it",
    check=check,
    platforms=HOSTS,
    needs="host",
    in_kind_nodes=False,
    explains=(
        "cdi-spec-missing",
        "cdi-spec-stale",
        "container-without-gpu",
        "device-nodes-missing",
        "driver-library-missing",
        "gpu-count-mismatch",
        "kind-node-without-gpu",
        "nvml-not-checked",
    ),
    parts=("devices",),
    reads=module_loading.READS,
)
