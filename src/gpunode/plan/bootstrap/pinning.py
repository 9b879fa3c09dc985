"""Installs packages at a given release, and holds them there."""

from collections.abc import Iterable, Mapping

from packaging.version import Version

from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.toolkit_install import release_in
from gpunode.plan.bootstrap.actions import Action, Hold, Install, Manager, Refresh
from gpunode.plan.bootstrap.repositories import are_lists_fresh
from gpunode.plan.bootstrap.stage import Blocker

LOCK_PLUGIN = "python3-dnf-plugin-versionlock"


def releases_on_offer(base: Base, name: str) -> list[Version]:
    return sorted({release for offer in base.offered.get(name, ()) if (release := release_in(offer))})


def not_offered(base: Base, name: str, wanted: str, remedy: str) -> Blocker:
    newest = ", ".join(map(str, releases_on_offer(base, name)[-5:]))
    offer = (
        f"The newest available releases are {newest}."
        if newest
        else (f"No other release of {name} is available either.")
    )
    return Blocker(f"No repository offers {f'{name} {wanted}'.strip()}. {offer}", remedy)


def _lock_plugin(base: Base, manager: Manager) -> list[Action]:
    is_missing = manager == "dnf" and not (base.version_of(LOCK_PLUGIN) or base.version_of("dnf5"))
    return [Install(manager, ((LOCK_PLUGIN, ""),))] if is_missing else []


def hold(base: Base, manager: Manager, names: Iterable[str]) -> list[Action]:
    unheld = tuple(name for name in names if base.version_of(name) and not base.is_held(name))
    return [*_lock_plugin(base, manager), Hold(manager, unheld)] if unheld else []


def install(
    base: Base, manager: Manager, versions: Mapping[str, str], replaces: tuple[str, ...] = ()
) -> list[Action]:
    held = tuple(name for name in (*versions, *replaces) if base.is_held(name))
    return [
        *([] if are_lists_fresh(base) else [Refresh(manager)]),
        *_lock_plugin(base, manager),
        Install(manager, tuple(versions.items()), replaces, held),
        Hold(manager, tuple(versions)),
    ]
