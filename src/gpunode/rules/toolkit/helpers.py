"""Facts that the toolkit's rules need, and the NotCheckedError that follows where a fact is unknown."""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from gpunode.model.access.toolkit_use import ToolkitUse, uses
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.toolkit_install import ToolkitInstall
from gpunode.model.toolkit.install import Toolkit
from gpunode.rules.rule import NotCheckedError


def install_of(host: HostState) -> ToolkitInstall:
    if host.snapshot.toolkit_install is None:
        raise NotCheckedError("the saved snapshot does not say how the toolkit is installed")
    return host.snapshot.toolkit_install


def require_packages(host: HostState) -> None:
    """Raise NotCheckedError if the host has a package manager whose database could not be read."""
    install = install_of(host)
    if install.package_manager and install.packages is None:
        where = "" if host.snapshot.live else " in a tree of files"
        raise NotCheckedError(f"the package database of {install.package_manager} could not be read{where}")


def unknown_version(use: ToolkitUse) -> NotCheckedError:
    return NotCheckedError(f"neither {use.toolkit.binary} nor a package reports the toolkit's version")


def with_versions(host: HostState) -> Iterator[tuple[ToolkitUse, Version]]:
    """Yield each toolkit in use with its version, then raise NotCheckedError if any version is unknown."""
    found = [(use, use.toolkit.version or use.toolkit.library_version) for use in uses(host)]
    yield from ((use, version) for use, version in found if version)
    for use, version in found:
        if version is None:
            raise unknown_version(use)


def hook_users(use: ToolkitUse) -> str:
    """Name what uses the legacy hook. Raise NotCheckedError if that depends on an unknown version."""
    if not use.hook_users and use.toolkit.mode is None:
        raise unknown_version(use)
    return use.hook_users


@dataclass(frozen=True)
class HookUse:
    """A toolkit whose containers are set up by nvidia-container-cli, which needs more than CDI does."""

    toolkit: Toolkit
    is_certain: bool  # Whether every GPU container of the runtime goes through it.
    why: str


def hook_uses(host: HostState) -> list[HookUse]:
    """List the toolkits whose containers go, or may go, through the legacy hook, each with the reason."""
    engines = [engine for engine in host.engines if engine.unit_name]
    has_docker = any(engine.name == Docker.name for engine in engines)
    uses = []
    for toolkit in host.toolkits if engines else []:
        if toolkit.mode == "legacy":
            uses.append(HookUse(toolkit, True, f"the toolkit works in legacy mode ({toolkit.config_path})"))
        elif toolkit.mode is None:
            why = "the toolkit's version is unknown (releases before 1.18 use the legacy hook)"
            uses.append(HookUse(toolkit, False, why))
        elif has_docker and toolkit.mode == "jit-cdi" and not toolkit.is_operators:
            uses.append(HookUse(toolkit, False, "Docker may call the legacy hook for `--gpus`"))
    return uses
