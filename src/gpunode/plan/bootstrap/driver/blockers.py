"""The reasons why a chosen driver cannot serve a host's cards or system."""

from collections.abc import Iterator

from gpunode.formats.releases import numbers
from gpunode.plan.bootstrap.driver import advisories, cards
from gpunode.plan.bootstrap.driver.choice import Choice
from gpunode.plan.bootstrap.driver.packages import lacking
from gpunode.plan.bootstrap.driver.present import present
from gpunode.plan.bootstrap.driver.recipes import FIRST_ONLY_OPEN
from gpunode.plan.bootstrap.stage import Blocker


def of_cards(choice: Choice) -> Iterator[Blocker]:
    driven = cards.to_drive(choice.host.snapshot.system)
    old = [card for card in driven if "open" not in cards.generation(card).modules]
    new = [card for card in driven if "proprietary" not in cards.generation(card).modules]
    if old and new:
        yield Blocker(
            f"Only the proprietary kernel modules support {cards.named(old)}, and only the open modules "
            f"support {cards.named(new)}. A host can load only one kind.",
            "Remove one kind of GPU from the host, or bind it to vfio-pci.",
        )
        return
    is_set = choice.host.settings.driver_modules != "auto"  # Otherwise it is the branch that does not fit.
    if is_set and (unfit := old if choice.modules == "open" else new):
        evidence = f"The {choice.modules} kernel modules do not support {cards.named(unfit)}."
        yield Blocker(evidence, "Unset gpu_driver_modules.")
    if choice.modules == "proprietary" and choice.branch >= FIRST_ONLY_OPEN:
        evidence = f"Driver branch {choice.branch} has no proprietary kernel modules."
        yield Blocker(evidence, "Unset gpu_driver_modules, or set gpu_driver_version=580.")
    if unfit := [card for card in driven if not cards.generation(card).has_branch(choice.branch)]:
        generation = cards.generation(unfit[0])
        first, last = generation.first_branch, generation.last_branch
        bound = f"{last} or older" if last else f"{first} or newer"
        evidence = f"Driver branch {choice.branch} does not support {cards.named(unfit)}."
        yield Blocker(evidence, f"Set gpu_driver_version to {bound}.")


def of_origin(choice: Choice) -> Iterator[Blocker]:
    distribution, settings, base = choice.distribution, choice.host.settings, choice.host.snapshot.system
    system = f"{distribution.name} {distribution.version}"
    if settings.driver_source not in ("auto", choice.origin):
        evidence = f"gpu_driver_source={settings.driver_source} is not supported on {system}."
        yield Blocker(evidence, "Unset gpu_driver_source for this host.")
    if choice.origin == "nvidia" and choice.branch < distribution.first_branch:
        yield Blocker(
            f"gpunode cannot install driver branch {choice.branch} from NVIDIA's repository on {system}.",
            f"Set gpu_driver_version to {distribution.first_branch} or newer"
            + (f", or to {distribution.own_branch}." if distribution.own_branch else "."),
        )
    if choice.origin == "distribution" and distribution.own_branch not in (None, choice.branch):
        evidence = (
            f"The repositories of {system} have only driver branch {distribution.own_branch}, not "
            f"{choice.branch}."
        )
        yield Blocker(evidence, "Unset gpu_driver_source or gpu_driver_version.")
    if cards.has_switches(base) and not choice.recipe.fabric:
        evidence = (
            f"These GPUs' NVSwitches need Fabric Manager, but {system} has no Fabric Manager "
            "package for its driver."
        )
        yield Blocker(evidence, "Set gpu_driver_source=nvidia.")


def of_release(choice: Choice) -> Iterator[Blocker]:
    """Yield why the release that is about to be installed should not be."""
    host, distribution, release = choice.host, choice.distribution, choice.release
    if not release or choice.module_package not in lacking(choice):
        return
    if choice.modules == "open" and numbers(release) < numbers(distribution.first_open_release):
        needs_open = "proprietary" not in cards.generation(cards.to_drive(host.snapshot.system)[0]).modules
        yield Blocker(
            f"The open kernel modules of driver {release} do not build for the current kernels of "
            f"{distribution.name} {distribution.version}.",
            f"Set gpu_driver_source=nvidia and gpu_driver_version={distribution.default_branch}"
            + ("." if needs_open else ", or keep this release and set gpu_driver_modules=proprietary."),
        )
    if (flaw := advisories.vulnerability(release)) and not _is_asked_for(choice):
        first = "Bring your mirror up to date" if host.settings.driver_repo else "Wait for the fixed release"
        if choice.branch not in advisories.FIRST_SAFE:
            first = "Set gpu_driver_version to a later branch, if one supports these GPUs"
        yield Blocker(
            f"{flaw} Release {release} is the newest that gpunode can install here.",
            f"{first}. To accept the risk, set gpu_driver_version={release}.",
        )


def _is_asked_for(choice: Choice) -> bool:
    """Return whether the user chose the release. To name a branch that has a fix is to ask for that fix."""
    settings = choice.host.settings
    if choice.release == present(choice.host) or len(numbers(settings.driver_version or "")) > 1:
        return True
    names_branch = settings.driver_version or (
        choice.distribution.own_branch and settings.driver_source == "distribution"
    )
    return bool(names_branch) and choice.branch not in advisories.FIRST_SAFE
