"""The policy that k3s needs under an enforcing SELinux, which RHEL and its rebuilds have by default."""

from dataclasses import replace

from gpunode.formats.releases import numbers
from gpunode.model.host_state import HostState
from gpunode.plan.bootstrap import pinning, repositories
from gpunode.plan.bootstrap.actions import Action, Install, Manager, Refresh, RunCommand
from gpunode.plan.bootstrap.repositories import Repository
from gpunode.plan.bootstrap.stage import Stage

POLICY = "k3s-selinux"
SITE = "https://rpm.rancher.io"
FINGERPRINT = "C8CFF216455126E9B9C918BE925EA29AE257814A"


def _repository(host: HostState, manager: Manager) -> Repository | None:
    """Return Rancher's repository for dnf. A site with its own k3s may be offline, and so gets none."""
    settings = host.settings
    if manager != "dnf" or (settings.k3s_source and not settings.runtime_repo):
        return None
    site = settings.runtime_repo or SITE
    # As k3s's own installer has it: RHEL 10 takes the policy of 9, and Amazon Linux and Fedora that of 8.
    built_for = 9 if numbers(host.snapshot.system.version)[:1] in ([9], [10]) else 8
    url = f"{site}/k3s/stable/common/centos/{built_for}/noarch"
    key = settings.runtime_repo_key or f"{site}/public.key"
    return Repository("k3s", url, key, settings.runtime_repo_fingerprint or (FINGERPRINT,), signs_index=False)


def make_available(host: HostState, manager: Manager, planned: Stage) -> Stage | None:
    """Return the stage that makes the policy installable, or None if it is already, or is not needed."""
    base = host.snapshot.system
    if not base.is_selinux_enforcing or base.version_of(POLICY) or POLICY in base.offered:
        return None
    repository = _repository(host, manager)
    setup = repositories.setup(host, manager, repository) if repository else ()
    if setup or not repositories.are_lists_fresh(base):
        later = f"After the package lists are refreshed, gpunode installs {POLICY} and k3s."
        return replace(planned, actions=setup or (Refresh(manager),), later=later)
    remedy = f"Install {POLICY} yourself, because k3s needs it while SELinux is enforcing."
    if manager == "dnf":
        remedy += f" gpunode can install it if you set gpu_runtime_repo to a mirror of {SITE}."
    return replace(planned, blockers=(pinning.not_offered(base, POLICY, "", remedy),))


def actions(host: HostState, manager: Manager, binary: str) -> list[Action]:
    base = host.snapshot.system
    if not base.is_selinux_enforcing:
        return []
    install = [] if base.version_of(POLICY) else [Install(manager, ((POLICY, ""),))]
    return [*install, RunCommand(("restorecon", binary), "give k3s its SELinux label")]
