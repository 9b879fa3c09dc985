from collections.abc import Iterator

from gpunode.formats.releases import is_within
from gpunode.model import distributions, permissions
from gpunode.model.edits import Disruption, Edit
from gpunode.model.gpu import holders
from gpunode.model.gpu.card_kinds import is_vgpu_guest
from gpunode.model.host_state import HostState
from gpunode.model.kubernetes import has_kubelet
from gpunode.model.operator.state import DRIVER
from gpunode.model.platform import HOSTS
from gpunode.model.snapshot.gpus import Driver
from gpunode.model.snapshot.kernel import Kernel
from gpunode.model.snapshot.reads import Reads
from gpunode.model.toolkit import impact
from gpunode.rules.driver import module_loading
from gpunode.rules.driver.kernel_facts import library_version
from gpunode.rules.rule import Drift, Fault, NotCheckedError, Rule
from gpunode.rules.toolkit.upgrade import MANAGERS

VERSION, MODULES = "gpu_driver_version", "gpu_driver_modules"
UNINSTALLER = "/usr/bin/nvidia-uninstall"  # Only NVIDIA's .run installer leaves it.


def _is_other_distribution(host: HostState) -> bool:
    signs = host.snapshot.platform
    return bool(signs.distribution) and not distributions.find(signs.distribution, signs.version)


def _step_elsewhere(host: HostState, wanted: str, helm_value: str) -> str:
    """Return how to get the `wanted` driver on a host where a bootstrap cannot install it, or ""."""
    platform, kernel, install = host.platform, host.snapshot.kernel, host.snapshot.toolkit_install
    if platform.provider == "Windows":
        return f"Install {wanted} on Windows, and then run `wsl --shutdown` there"
    if platform.provider == "JetPack":
        return f"Install a release of JetPack that has {wanted}"
    if DRIVER in host.operator.parts:
        return f"Set {helm_value} in the GPU Operator's Helm values, and upgrade its release"
    if platform.cloud == "GKE":
        return f"Give this Node's pool a GKE version and a gpu-driver-version that bring {wanted}"
    if sign := module_loading.driver_container(host):
        return f"Run a driver container that has {wanted}, since {sign}"
    if platform.cloud:
        return f"Replace this Node with one whose {platform.cloud} image has {wanted}"
    if kernel and kernel.is_in_lxc:
        return f"Install {wanted} on the LXC host, and the libraries of the same version in this container"
    if is_vgpu_guest(host.snapshot):
        return f"Install the vGPU guest build of {wanted}, if the hypervisor's vGPU software supports it"
    has_manager = install and install.package_manager in MANAGERS
    if platform.kind == "unknown" or not has_manager or _is_other_distribution(host):
        return f"Install {wanted} with this system's own tools, and then drain and reboot the host"
    return ""


def _bootstrap(host: HostState, reboots: bool) -> str:
    """Return the step that runs a bootstrap, with every permission that it needs on this host."""
    snapshot, settings = host.snapshot, host.settings
    impacts: list[Edit] = impact.by_reload(snapshot)
    if reboots and (holders.all_work(snapshot) or has_kubelet(snapshot)):
        impacts = [Disruption("driver", "The host reboots")]
    allow = [*(["disrupt"] if impacts else []), *(["reboot"] if reboots else [])]
    data = [f"gpu_allow={','.join(allow)}"] if allow else []
    sequel = ". That reboots the host" if reboots else ""
    if permissions.calls_for_drain(snapshot, settings, impacts):
        sequel = ". That drains the Node and reboots it" if reboots else ". That drains the Node"
        if not (settings.kubeconfig or snapshot.cluster):
            data.append("gpu_kubeconfig=FILE")
            sequel = f", where FILE is the cluster's kubeconfig{sequel}"
    return f"run `{' --data '.join(['gpunode bootstrap', *data])}`{sequel}"


def _modprobe_would_do(kernel: Kernel | None) -> bool:
    if kernel is None or kernel.loads_no_modules:
        return False
    held = {card for card, owner in kernel.card_owners.items() if owner}
    return held <= set(kernel.cards_for_virtual_machines)


def _remedy(host: HostState, driver: Driver, drift: Drift, is_installed: bool = False) -> str:
    if drift.setting == MODULES:
        wanted = f"a driver with the {drift.wanted} kernel modules"
        helm_value = f"driver.kernelModuleType to {drift.wanted}"
    else:
        is_whole = drift.wanted.count(".") == 2
        wanted = f"driver {drift.wanted}"
        helm_value = f"driver.version to {drift.wanted if is_whole else f'a release of {drift.wanted}'}"
    if step := _step_elsewhere(host, wanted, helm_value):
        return f"{step}. If this host is as it should be, unset {drift.setting} for it instead."
    reboots = driver.loaded or not (host.builds_image or _modprobe_would_do(host.snapshot.kernel))
    step = _bootstrap(host, reboots)
    if host.snapshot.change_times.get(UNINSTALLER) and not is_installed:
        return (
            "The installed driver came from NVIDIA's .run installer, so packages cannot replace it. Stop the "
            f"host's GPU workloads, run `{UNINSTALLER}`, and then {step}."
        )
    return f"To {'finish its set-up' if is_installed else 'install it'}, {step}."


def _of_version(host: HostState, driver: Driver, wanted: str) -> Iterator[Fault]:
    running, installed = driver.module_version or driver.nvml.driver_version or "", library_version(host)
    is_installed = is_within(installed, wanted)
    symptom_of: tuple[str, ...] = ()
    if running and not is_within(running, wanted):
        found, fact = running, f"the host runs driver {running}"
        if installed not in ("", running):
            fact += f". The libraries of {installed} are installed, but its module is not loaded yet"
    elif installed and not is_installed:
        state = f"the host still runs {running}" if running else "it is not loaded"
        found, fact = installed, f"driver {installed} is installed, though {state}"
    elif running or (installed and host.builds_image):
        return
    elif driver.loaded or (driver.library and not installed):
        raise NotCheckedError("the driver does not report its version")
    elif module_loading.driver_container(host):
        raise NotCheckedError("the driver container has not loaded a driver")
    else:
        found, fact = "none", f"driver {installed} is not loaded" if installed else "no driver is installed"
        symptom_of = ("kernel-module-not-loaded",) if installed else ()
    drift = Drift(VERSION, wanted, found)
    remedy = _remedy(host, driver, drift, is_installed)
    yield Fault(f"{VERSION} is {wanted}, but {fact}.", remedy, drift=drift, symptom_of=symptom_of)


def _of_modules(host: HostState, driver: Driver, wanted: str) -> Iterator[Fault]:
    is_open = host.snapshot.kernel and host.snapshot.kernel.runs_open_modules
    if is_open is None:
        raise NotCheckedError("no loaded nvidia module says whether it is the open or the proprietary one")
    if (found := "open" if is_open else "proprietary") != wanted:
        drift = Drift(MODULES, wanted, found)
        evidence = f"{MODULES} is {wanted}, but the host runs the {found} kernel modules."
        yield Fault(evidence, _remedy(host, driver, drift), drift=drift)


def check(host: HostState) -> Iterator[Fault]:
    version, modules = host.settings.driver_version, host.settings.driver_modules
    if not version and modules == "auto":
        return
    if host.driver is None:
        raise NotCheckedError("a tree of files is not a running host")
    if version:
        yield from _of_version(host, host.driver, version)
    if modules != "auto":
        yield from _of_modules(host, host.driver, modules)


RULE = Rule(
    id="driver-version-differs",
    severity="warning",
    meaning="The host's driver is not the one that `gpu_driver_version` or `gpu_driver_modules` asks for.",
    breaks="Nothing fails for this alone, but the host lacks the features and fixes of the chosen driver.",
    sign="`cat /proc/driver/nvidia/version` shows another version, or the other kind of module. A branch "
    "such as 580 covers each of its releases.",
    remedy="Run `gpunode bootstrap` with `gpu_allow=reboot`, and with `disrupt` too on a host that has "
    "workloads. A driver from the GPU Operator, a cloud's image, Windows or JetPack is changed there.",
    avoid="Upgrading the packages by hand on a busy host: no new GPU container starts until the reboot.",
    check=check,
    platforms=HOSTS,
    in_kind_nodes=False,
    reads=Reads(paths=(("stamp", UNINSTALLER),)),
)
