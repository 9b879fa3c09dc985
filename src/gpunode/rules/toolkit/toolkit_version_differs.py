from collections.abc import Iterator

from packaging.version import Version

from gpunode.model.host_state import HostState
from gpunode.model.platform import HOSTS
from gpunode.model.toolkit.install import Toolkit
from gpunode.rules.rule import Drift, Fault, NotCheckedError, Rule
from gpunode.rules.toolkit.packages import BASE_PACKAGE, PACKAGES
from gpunode.rules.toolkit.upgrade import with_package_fix

SETTING = "gpu_toolkit_version"


def _packages(toolkit: Toolkit) -> dict[str, Version | None]:
    return {f"the package {name}": one.release for name, one in toolkit.packages.items() if name in PACKAGES}


def _step_elsewhere(host: HostState, wanted: Version, toolkit: Toolkit | None) -> str:
    """Return how to get the `wanted` toolkit where installing packages is not the way, or ""."""
    if toolkit and host.operator.is_left_over(toolkit):
        return f"Take {toolkit.binary}, which the GPU Operator has left behind, out of the engine's runtimes"
    if toolkit and toolkit.is_operators:
        return f"Set toolkit.version to v{wanted} in the GPU Operator's Helm values, and upgrade its release"
    if cloud := host.platform.cloud:
        return f"Replace this Node with one whose {cloud} image has toolkit {wanted}"
    if toolkit and set(_packages(toolkit).values()) == {wanted}:
        return f"Reinstall {BASE_PACKAGE}, which is at release {wanted} but whose program was replaced"
    return ""


def _fault(host: HostState, wanted: Version, found: str, fact: str, toolkit: Toolkit | None = None) -> Fault:
    evidence, drift = f"{SETTING} is {wanted}, but {fact}.", Drift(SETTING, str(wanted), found)
    if step := _step_elsewhere(host, wanted, toolkit):
        remedy = f"{step}. If this host is as it should be, unset {SETTING} for it instead."
        return Fault(evidence, remedy, drift=drift)
    by_hand = f"Install release {wanted} of the NVIDIA Container Toolkit and of libnvidia-container."
    return with_package_fix(Fault(evidence, by_hand, drift=drift), host, toolkit)


def check(host: HostState) -> Iterator[Fault]:
    if not host.settings.toolkit_version:
        return
    wanted, unknown = Version(host.settings.toolkit_version), []
    if not host.toolkits:
        if host.operator.installer or not host.snapshot.live or "docker-desktop" in host.platform.suppliers:
            raise NotCheckedError("the toolkit that the containers will use was not found")
        yield _fault(host, wanted, "none", "no toolkit is installed")
    for toolkit in host.toolkits:
        parts = {toolkit.binary: toolkit.version or toolkit.library_version, **_packages(toolkit)}
        if other := next((part for part, release in parts.items() if release and release != wanted), None):
            yield _fault(host, wanted, str(parts[other]), f"{other} is release {parts[other]}", toolkit)
        elif parts[toolkit.binary] is None:
            unknown.append(toolkit.binary)
    if unknown:
        raise NotCheckedError(f"neither {unknown[0]} nor a package reports the toolkit's version")


RULE = Rule(
    id="toolkit-version-differs",
    severity="warning",
    meaning="The toolkit in use, or one of its packages, is not the release that `gpu_toolkit_version` asks "
    "for.",
    breaks="Nothing fails for this alone, but the host lacks the features and fixes of the chosen toolkit.",
    sign="`nvidia-ctk --version` or `nvidia-container-cli --version` shows another release.",
    remedy="Run `gpunode apply` with `gpu_allow=packages`. A toolkit from the GPU Operator or a cloud's "
    "image is changed there.",
    fixed="with `gpu_allow=packages`",
    check=check,
    platforms=HOSTS,
    in_kind_nodes=False,
    parts=("toolkit",),
)
