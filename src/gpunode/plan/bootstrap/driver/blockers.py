"""The reasons why a chosen driver cannot serve a host's cards or system, whatever the repositories offer."""

from collections.abc import Iterator

from gpunode.plan.bootstrap.driver import cards
from gpunode.plan.bootstrap.driver.choice import Choice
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
    if unfit := old if choice.modules == "open" else new:
        evidence = f"The {choice.modules} kernel modules do not support {cards.named(unfit)}."
        yield Blocker(evidence, "Unset gpu_driver_modules.")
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
            f"This host has NVSwitches, which need Fabric Manager, but {system} has no Fabric Manager "
            "package for its driver."
        )
        yield Blocker(evidence, "Set gpu_driver_source=nvidia.")
