"""Why a chosen driver cannot serve a host's cards or system."""

from gpunode.plan.bootstrap.driver import cards
from gpunode.plan.bootstrap.driver.choice import Choice
from gpunode.plan.bootstrap.stage import Blocker


def _of_cards(choice: Choice) -> list[Blocker]:
    found, driven = [], cards.to_drive(choice.host.snapshot.system)
    old = [card for card in driven if "open" not in cards.generation(card).modules]
    new = [card for card in driven if "proprietary" not in cards.generation(card).modules]
    if old and new:
        return [
            Blocker(
                f"{cards.named(old)} needs the proprietary modules, and {cards.named(new)} the open ones.",
                "One host loads only one kind. Take a card out, or bind it to vfio-pci.",
            )
        ]
    if unfit := old if choice.modules == "open" else new:
        found.append(
            Blocker(
                f"The {choice.modules} modules do not drive {cards.named(unfit)}.",
                "Unset gpu_driver_modules.",
            )
        )
    if unfit := [card for card in driven if not cards.generation(card).has_branch(choice.branch)]:
        one = cards.generation(unfit[0])
        bound = f"{one.last_branch} or older" if one.last_branch else f"{one.first_branch} or newer"
        found.append(
            Blocker(
                f"Branch {choice.branch} does not drive {cards.named(unfit)}.",
                f"Set gpu_driver_version to {bound}.",
            )
        )
    return found


def _of_origin(choice: Choice) -> list[Blocker]:
    distribution, settings, base = choice.distribution, choice.host.settings, choice.host.snapshot.system
    system, found = f"{distribution.name} {distribution.version}", []
    if settings.driver_source not in ("auto", choice.origin):
        found.append(
            Blocker(
                f"gpu_driver_source={settings.driver_source} is not supported on {system}.",
                "Unset it for this host.",
            )
        )
    if choice.origin == "nvidia" and choice.branch < distribution.first_branch:
        found.append(
            Blocker(
                f"Branch {choice.branch} is not installed from NVIDIA's repository on {system}.",
                f"Set gpu_driver_version to {distribution.first_branch} or newer"
                + (f", or to {distribution.own_branch}." if distribution.own_branch else "."),
            )
        )
    if choice.origin == "distribution" and distribution.own_branch not in (None, choice.branch):
        found.append(
            Blocker(
                f"{system} has only branch {distribution.own_branch}, and not {choice.branch}.",
                "Unset gpu_driver_source or gpu_driver_version.",
            )
        )
    if cards.has_switches(base) and not choice.recipe.fabric:
        found.append(
            Blocker(
                f"This host has NVSwitches, and {system} has no Fabric Manager for its own driver.",
                "Set gpu_driver_source=nvidia.",
            )
        )
    return found


def objections(choice: Choice) -> list[Blocker]:
    """Those that no list of packages can lift."""
    return _of_cards(choice) + _of_origin(choice)
