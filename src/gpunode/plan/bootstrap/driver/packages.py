"""The transaction that brings the chosen driver in, and the holds that keep it there."""

import re

from gpunode.formats.releases import numbers
from gpunode.model.host_state import HostState
from gpunode.plan.bootstrap.actions import Action, Hold, Install, PutFile
from gpunode.plan.bootstrap.driver import kernel, prebuilt, sources
from gpunode.plan.bootstrap.driver.choice import Choice
from gpunode.plan.bootstrap.driver.present import RECORD, present
from gpunode.plan.bootstrap.driver.recipes import NVLINK5, is_of_driver, release_in
from gpunode.plan.bootstrap.files import own_file
from gpunode.plan.bootstrap.stage import Blocker

PIN_FILE = "/etc/apt/preferences.d/gpunode-driver"
_OF_ONE_KIND = re.compile(
    r"(nvidia-(?:driver|dkms|headless(?:-no-dkms)?|kernel-source)|linux-modules-nvidia)-(\d{3})(-server)?(-open)?"
)
_OF_ANY_FLAVOUR = re.compile(r"(fabricmanager|nscq|imex)-\d{3}$|nvsdm|settings|modprobe|xnvctrl")


def lacking(choice: Choice) -> list[str]:
    base, release = choice.host.snapshot.system, choice.release
    return [
        *(name for name in choice.exact if not release or release_in(base.version_of(name) or "") != release),
        *(name for name in choice.others if not base.version_of(name)),
    ]


def _installed_at(choice: Choice, release: str) -> list[str]:
    """Return the driver's installed packages of a release, with those that came as dependencies."""
    installed = choice.host.snapshot.system.installed or {}
    of_driver = filter(is_of_driver, installed)
    return [name for name in of_driver if release and release_in(installed[name].version) == release]


def _offer(choice: Choice, name: str) -> str:
    offered = choice.host.snapshot.system.offered.get(name.partition(":")[0], [])
    fitting = (version for version in offered if release_in(version) == choice.release)
    return max(fitting, key=numbers, default="")


def _is_other_flavour(choice: Choice, name: str, version: str) -> bool:
    """Return whether an Ubuntu package is of a conflicting flavour: desktop or server, open or not."""
    if choice.distribution.family != "ubuntu":
        return False
    if found := _OF_ONE_KIND.match(name):
        stem, branch, for_servers, is_open = found.groups()
        fits = int(branch) == choice.branch and for_servers and bool(is_open) == (choice.modules == "open")
        return not fits or (stem.startswith("linux-") and not choice.follows_kernel)
    is_drivers = is_of_driver(name) and bool(release_in(version))
    return is_drivers and "-server" not in name and not _OF_ANY_FLAVOUR.search(name)


def _outgoing(choice: Choice) -> tuple[list[str], list[str]]:
    """Return the old driver's packages that move to the new version, and those that must be removed."""
    installed, recipe = choice.host.snapshot.system.installed or {}, choice.recipe
    # The packages' releases count too, since an interrupted upgrade may have brought the new libraries.
    versions = (installed[name].version for name in choice.exact if name in installed)
    releases = {present(choice.host), *map(release_in, versions)}
    old = [name for release in sorted(releases - {choice.release}) for name in _installed_at(choice, release)]
    kinds = (recipe.open, recipe.proprietary, recipe.signed_open, recipe.signed_proprietary)
    other_modules = {choice.fill(name) for name in kinds} - {choice.module_package}
    other_modules.update([] if choice.prebuilt else prebuilt.installed_modules(choice.host.snapshot.system))
    going = [
        name
        for name in installed
        if name in other_modules
        or (name in old and not _offer(choice, name))
        or name.startswith("nvidia-driver-pinning-")
        or _is_other_flavour(choice, name, installed[name].version)
    ]
    return [name for name in old if name not in going], going


def files(choice: Choice) -> list[Action]:
    """Write the record, and the pin without which apt takes the newest dependencies and finds no solution."""
    host, has_pin = choice.host, choice.distribution.manager == "apt"
    pin = own_file(host, PIN_FILE, "driver-pin", release=choice.release) if has_pin else []
    return [*own_file(host, RECORD, "driver-record", choice=choice), *pin]


def stale_pin(host: HostState) -> list[Action]:
    """Empty the pin if someone has changed the driver by hand, or `apt upgrade` would undo that change."""
    text = host.snapshot.text(PIN_FILE)
    return [PutFile(PIN_FILE, "", text)] if text and f" {present(host)}-*" not in text else []


def install(choice: Choice, headers: list[tuple[str, str]]) -> Install:
    base, names = choice.host.snapshot.system, lacking(choice)
    moving, going = _outgoing(choice)
    if choice.follows_kernel and moving:
        names.append(choice.module_package)
    if names and _offer(choice, choice.imex):
        names.append(choice.imex)
    versions = {name: _offer(choice, name) for name in (*names, *moving)}
    versions.update((name, "") for name in choice.others if name in versions)
    if choice.follows_kernel and choice.module_package in versions:
        # It brings the newest kernel's image, which alone would boot without most of its drivers.
        versions.update((name, "") for name in filter(None, [kernel.image_package(base)]))
    held = tuple(name for name in (*versions, *going) if base.is_held(name))
    wanted = (*dict.fromkeys(headers), *versions.items())
    excludes = (prebuilt.ANY_KERNEL,) if choice.prebuilt else ()
    return Install(choice.distribution.manager, wanted, tuple(going), held, excludes)


def holds(choice: Choice) -> list[Action]:
    """Hold the driver's packages. Signed modules fit one kernel, so hold that too, or a boot finds none."""
    base, names = choice.host.snapshot.system, _installed_at(choice, choice.release)
    if choice.follows_kernel:
        names += [choice.module_package, *kernel.image_packages(base)]
    if choice.prebuilt:
        names += prebuilt.kernel_packages(base)
    unheld = tuple(sorted({name for name in names if not base.is_held(name)}))
    return [Hold(choice.distribution.manager, unheld)] if unheld else []


def not_on_offer(choice: Choice) -> list[Blocker]:
    """Return a blocker for whatever no repository offers. The package lists must be fresh."""
    distribution, found = choice.distribution, []
    if not choice.release:
        absent = [name for name in choice.exact if not choice.releases_of(name)]
        common = sorted(set.intersection(*map(choice.releases_of, choice.exact)), key=numbers)
        evidence = (
            f"No repository has the same version of driver {choice.wanted} for all of "
            f"{', '.join(choice.exact)}."
        )
        if absent:
            evidence = f"No repository has {', '.join(absent)}."
        remedy = (
            ("Check that gpu_driver_repo names a complete mirror of NVIDIA's repository, or leave it unset.")
            if choice.repository
            else distribution.prerequisite
        )
        if choice.prebuilt:
            releases = prebuilt.releases(choice.host.snapshot.system, choice.kernel, distribution)
            evidence = (
                f"No repository has all the packages of driver {choice.wanted} with signed modules for the "
                "newest kernel."
            )
            remedy = (
                "Run `dnf versionlock delete 'kernel*'`, and then install a kernel that has signed "
                "modules. To build the modules with DKMS instead, set gpu_driver_source=nvidia."
            )
            if releases:
                remedy = (
                    f"Set gpu_driver_version to a version with signed modules: {', '.join(releases[:8])}."
                )
        elif common:
            remedy = f"Set gpu_driver_version to an available version: {', '.join(common[-8:])}."
        elif not choice.repository and not distribution.own_branch:
            remedy += (
                f" If they are enabled already, set gpu_driver_version to a branch that {distribution.name} "
                "has."
            )
        found.append(Blocker(evidence, remedy))
    for name in (name for name in choice.others if _is_missing(choice, name)):
        if name in NVLINK5:
            remedy = (
                f"Install {name} from NVIDIA's repository yourself, because Fabric Manager needs it on this "
                "board."
            )
            found.append(Blocker(f"No repository has {name}.", remedy))
        elif name != "dkms" or not sources.epel(choice):
            found.append(Blocker(f"No repository has {name}.", distribution.prerequisite))
    return found


def _is_missing(choice: Choice, name: str) -> bool:
    """Return whether a package is surely not on offer. RHEL's lists, too large to read, have no dkms."""
    base = choice.host.snapshot.system
    has_epel = any("epel" in source.path for source in base.sources)
    lacks_dkms = choice.distribution.family == "rhel" and not has_epel
    is_sure = base.are_offers_whole or (name == "dkms" and lacks_dkms)
    return is_sure and name not in base.offered and not base.version_of(name)
