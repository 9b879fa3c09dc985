"""The target release and the risks of a change of the toolkit's packages, for bootstrap and for fixes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from packaging.version import Version

from gpunode.model.cdi.specs import Cdi
from gpunode.model.edits import Edit, InstallToolkit, NoSafeFixError, Notice
from gpunode.model.engine import NVIDIA
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.toolkit_install import Package
from gpunode.model.toolkit import impact
from gpunode.model.toolkit.install import FIRST_WITH_JIT_CDI, PACKAGED_CONFIG, Toolkit
from gpunode.model.toolkit_keys import MODE
from gpunode.rules.rule import Fault
from gpunode.rules.toolkit.advisories import SAFE_RELEASE
from gpunode.rules.toolkit.packages import PACKAGES

MANAGERS = ("apt", "dnf", "zypper")
FIRST_IN_FOUR_PACKAGES = Version("1.11.0")
# From here on, the base package has units, and its script has systemd read them.
FIRST_THAT_RELOADS = Version("1.18.0rc1")


def _installed(host: HostState) -> dict[str, Package]:
    install = host.snapshot.toolkit_install
    return (install.packages or {}) if install else {}


def _releases(host: HostState) -> list[Version]:
    return [package.release for package in _installed(host).values() if package.release]


def wanted_release(host: HostState) -> Version:
    """Return the release to install. Only `gpu_toolkit_version` can downgrade a package."""
    if host.settings.toolkit_version:
        return Version(host.settings.toolkit_version)
    return max([SAFE_RELEASE, *(Version(release.base_version) for release in _releases(host))])


def disruptions(host: HostState, release: Version) -> list[Edit]:
    """Return the disruption from the packages' systemd reload. No engine restarts; nothing else is hurt."""
    reloads = max([release, *_releases(host)]) >= FIRST_THAT_RELOADS
    return impact.by_reload(host.snapshot) if reloads else []


def side_effects(host: HostState, release: Version) -> list[str]:
    """Describe what else installing the release changes: the toolkit's config file, and its mode."""
    toolkit = next((toolkit for toolkit in host.toolkits if toolkit.packages), None)
    if toolkit is None or host.file_problems or host.snapshot.is_absent(PACKAGED_CONFIG):
        return []
    found = [
        f"The package's install script may rewrite {PACKAGED_CONFIG}, which keeps the values but drops the "
        "comments."
    ]
    if toolkit.mode == "legacy" and toolkit.value(MODE) != "legacy" and release >= FIRST_WITH_JIT_CDI:
        found.append(
            f"With toolkit {release}, new containers get their GPUs in jit-cdi mode instead of legacy mode."
        )
    return found


def _deferred(host: HostState) -> list[str]:
    engines = [engine.unit_name or engine.name for engine in host.engines if NVIDIA not in engine.handlers]
    specs = [spec.path for spec in Cdi(host).specs if not spec.owner]
    return [PACKAGED_CONFIG, *(f"the runtimes of {name}" for name in engines), *specs]


@dataclass(frozen=True)
class PackageFix:
    """A fix that installs the wanted release. It has a type so that kind nodes can leave it out."""

    host: HostState
    is_fixed_by: Callable[[Version], bool]
    by_hand: str  # The remedy where the fix is left out.

    def __call__(self) -> list[Edit]:
        host, release = self.host, wanted_release(self.host)
        if release < FIRST_IN_FOUR_PACKAGES or not self.is_fixed_by(release):
            raise NoSafeFixError(
                f"gpu_toolkit_version={release} names a release that would not fix this problem. Set a "
                "newer release, or remove that setting."
            )
        if "packages" in host.settings.allow:
            if host.snapshot.is_saved:
                raise NoSafeFixError(
                    "gpunode cannot plan package changes from a saved snapshot. Make the plan against the "
                    "host itself."
                )
            if host.snapshot.journal.unfinished:
                raise NoSafeFixError(
                    "gpunode changes no package until the interrupted run is finished or reverted. Follow "
                    "the step under apply-interrupted first."
                )
        had = _installed(host)
        moves = (f"{name} {had[name].version if name in had else 'none'} -> {release}" for name in PACKAGES)
        return [
            InstallToolkit(str(release)),
            *disruptions(host, release),
            Notice(
                f"Packages: {', '.join(moves)}. gpunode then holds them at this release. A revert does not "
                "undo this."
            ),
            Notice(
                "gpunode plans the changes to the following again after it has installed the packages: "
                f"{', '.join(_deferred(host))}."
            ),
            *map(Notice, side_effects(host, release)),
        ]


def with_package_fix(
    fault: Fault,
    host: HostState,
    toolkit: Toolkit | None = None,
    is_fixed_by: Callable[[Version], bool] = lambda _: True,
    sequel: str = "",
) -> Fault:
    """Return the fault with its fix, unless no permission would help. `toolkit` is the faulty one, if any.

    The fix's description, followed by `sequel`, then replaces the remedy, which is for doing it by hand.
    """
    install = host.snapshot.toolkit_install
    if not host.snapshot.live or install is None or install.package_manager not in MANAGERS:
        return fault
    if host.operator.installer or (toolkit and (toolkit.is_operators or not toolkit.packages)):
        return fault
    remedy = f"Install release {wanted_release(host)} of all NVIDIA Container Toolkit packages.{sequel}"
    return replace(fault, remedy=remedy, fix=PackageFix(host, is_fixed_by, fault.remedy))
