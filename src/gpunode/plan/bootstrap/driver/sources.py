"""What the RHEL family needs beside NVIDIA's repository: EPEL for dkms, or AlmaLinux's signed modules."""

from gpunode.plan.bootstrap import repositories
from gpunode.plan.bootstrap.actions import Action, Install, Refresh
from gpunode.plan.bootstrap.driver.choice import Choice, prebuilt_wanted
from gpunode.plan.bootstrap.repositories import Repository


def _by_package(choice: Choice, name: str, in_path: str) -> tuple[Action, ...]:
    """Add a repository by its package, except at a site with mirrors: an unreachable one would stop dnf."""
    base = choice.host.snapshot.system
    if not name or choice.host.settings.driver_repo:
        return ()
    if base.version_of(name):
        is_unread = any(in_path in source.path and not source.is_read for source in base.sources)
        return (Refresh("dnf"),) if is_unread else ()
    # Oracle's list of its base packages is too large to read.
    may_be_offered = name in base.offered or (name.startswith("oracle-") and not base.are_offers_whole)
    return (Install("dnf", ((name, ""),)), Refresh("dnf")) if may_be_offered else ()


def epel(choice: Choice) -> tuple[Action, ...]:
    base, distribution = choice.host.snapshot.system, choice.distribution
    if not distribution.epel_key or choice.is_signed or "dkms" in base.offered or base.version_of("dkms"):
        return ()
    if choice.host.settings.epel_repo:
        return _set_epel(choice)
    return _by_package(choice, distribution.epel_package, "epel")


def our_epel(choice: Choice) -> tuple[Action, ...]:
    """Return the actions that keep the EPEL repository that we added in line with the settings."""
    sources = choice.host.snapshot.system.sources
    is_there = any(source.path.endswith("/gpunode-epel.repo") for source in sources)
    is_configured = choice.distribution.epel_key and choice.host.settings.epel_repo
    return _set_epel(choice) if is_there and is_configured else ()


def _set_epel(choice: Choice) -> tuple[Action, ...]:
    base, settings, distribution = choice.host.snapshot.system, choice.host.settings, choice.distribution
    assert distribution.epel_key
    url = f"{settings.epel_repo}/{distribution.version}/Everything/{base.architecture}"
    key = settings.epel_repo_key or f"{settings.epel_repo}/{distribution.epel_key.file}"
    fingerprints = settings.epel_repo_fingerprint or (distribution.epel_key.fingerprint,)
    repository = Repository("epel", url, key, fingerprints, signs_index=False, only="dkms")
    return repositories.setup(choice.host, "dnf", repository)


def signed_modules(choice: Choice) -> tuple[Action, ...]:
    prebuilt = prebuilt_wanted(choice)
    if not prebuilt or choice.is_signed:
        return ()
    return _by_package(choice, prebuilt.repository_package, "almalinux-nvidia")
