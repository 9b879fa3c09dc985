"""What a change of the toolkit's packages aims at and puts at risk, for a bootstrap and for a fix alike."""

from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import Version

from gpunode.model.cdi.specs import Cdi
from gpunode.model.edits import Edit, InstallToolkit, NoSafeFixError, Notice
from gpunode.model.engine import NVIDIA
from gpunode.model.node import HostState
from gpunode.model.snapshot.toolkit_install import Package
from gpunode.model.toolkit import impact
from gpunode.model.toolkit.install import FIRST_WITH_JIT_CDI, PACKAGED_CONFIG, Toolkit
from gpunode.model.toolkit_keys import MODE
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
    return [one.release for one in _installed(host).values() if one.release]


def wanted_release(host: HostState) -> Version:
    """Only the setting takes a package back to an earlier one."""
    if host.settings.toolkit_version:
        return Version(host.settings.toolkit_version)
    return max([SAFE_RELEASE, *(Version(one.base_version) for one in _releases(host))])


def harm(host: HostState, release: Version) -> list[Edit]:
    """Running containers keep what they were given, and no engine is restarted. Only the reload hurts."""
    reloads = max([release, *_releases(host)]) >= FIRST_THAT_RELOADS
    return impact.by_reload(host.snapshot) if reloads else []


def side_effects(host: HostState, release: Version) -> list[str]:
    toolkit = next((one for one in host.toolkits if one.packages), None)
    if toolkit is None or host.file_problems or host.snapshot.is_absent(PACKAGED_CONFIG):
        return []
    found = [f"The package's script may write {PACKAGED_CONFIG} again, with its values but not its comments."]
    if toolkit.mode == "legacy" and toolkit.value(MODE) != "legacy" and release >= FIRST_WITH_JIT_CDI:
        found.append(f"With {release}, containers that start get their GPUs in jit-cdi mode, not in legacy.")
    return found


def _waiting(host: HostState) -> list[str]:
    engines = [one.unit_name or one.name for one in host.engines if NVIDIA not in one.handlers]
    specs = [one.path for one in Cdi(host).specs if not one.owner]
    return [PACKAGED_CONFIG, *(f"the runtimes of {name}" for name in engines), *specs]


@dataclass(frozen=True)
class PackageFix:
    host: HostState
    is_fixed_by: Callable[[Version], bool]

    def __call__(self) -> list[Edit]:
        node, release = self.host, wanted_release(self.host)
        if release < FIRST_IN_FOUR_PACKAGES or not self.is_fixed_by(release):
            raise NoSafeFixError(f"gpu_toolkit_version={release} would not fix it; raise or unset that.")
        if "packages" in node.settings.allow:
            if node.snapshot.is_saved:
                raise NoSafeFixError("Packages are planned from the host itself, not from a saved snapshot.")
            if node.snapshot.journal.unfinished:
                raise NoSafeFixError(
                    "No package is changed until the interrupted run is finished or reverted."
                )
        had = _installed(node)
        moves = (f"{name} {had[name].version if name in had else 'none'} -> {release}" for name in PACKAGES)
        return [
            InstallToolkit(str(release)),
            *harm(node, release),
            Notice(f"Packages: {', '.join(moves)}. They are then held. A revert does not undo this."),
            Notice(
                f"These diffs must wait for the packages, and are made anew: {', '.join(_waiting(node))}."
            ),
            *map(Notice, side_effects(node, release)),
        ]


def package_fix(
    host: HostState, toolkit: Toolkit | None = None, is_fixed_by: Callable[[Version], bool] = lambda _: True
) -> PackageFix | None:
    """None where no permission would help. `toolkit` is the one at fault, if there is one."""
    install = host.snapshot.toolkit_install
    if not host.snapshot.live or install is None or install.package_manager not in MANAGERS:
        return None
    is_someone_elses = host.operator.installer or (toolkit and (toolkit.is_operators or not toolkit.packages))
    return None if is_someone_elses else PackageFix(host, is_fixed_by)
