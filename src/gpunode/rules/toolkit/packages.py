"""The commands that install or upgrade the toolkit with a host's own package manager."""

import shlex

from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.toolkit_install import ToolkitInstall
from gpunode.model.toolkit.install import PACKAGED_DIRECTORY, Toolkit
from gpunode.rules.toolkit.advisories import SAFE_OPERATOR, SAFE_RELEASE

HOOK_PACKAGE, BASE_PACKAGE = "nvidia-container-toolkit", "nvidia-container-toolkit-base"
TOOLS_PACKAGE, LIBRARY_PACKAGE = "libnvidia-container-tools", "libnvidia-container1"
PACKAGES = (HOOK_PACKAGE, BASE_PACKAGE, TOOLS_PACKAGE, LIBRARY_PACKAGE)

SITE = "https://nvidia.github.io/libnvidia-container"
KEYRING = "/usr/share/keyrings/nvidia-container-toolkit-keyring.gpg"
APT_LIST = "/etc/apt/sources.list.d/nvidia-container-toolkit.list"
RPM_SOURCE = f"{SITE}/stable/rpm/nvidia-container-toolkit.repo"
ADD_YUM_SOURCE = f"curl -fsSL {RPM_SOURCE} -o /etc/yum.repos.d/nvidia-container-toolkit.repo"
# The other managers' own repositories have the toolkit.
ADD_SOURCE = {
    "apt": f"curl -fsSL {SITE}/gpgkey | gpg --dearmor --yes -o {KEYRING} && "
    f"echo 'deb [signed-by={KEYRING}] {SITE}/stable/deb/$(ARCH) /' >{APT_LIST}",
    "dnf": ADD_YUM_SOURCE,
    "yum": ADD_YUM_SOURCE,
    "rpm-ostree": ADD_YUM_SOURCE,
    "zypper": f"zypper addrepo {RPM_SOURCE}",
}
# To install, and to upgrade.
COMMANDS = {
    "apt": ("apt-get update && apt-get install {}", "apt-get update && apt-get install {}"),
    "dnf": ("dnf install {}", "dnf upgrade --refresh {}"),
    "yum": ("yum install {}", "yum update {}"),
    "tdnf": ("tdnf install {}", "tdnf update {}"),
    "zypper": ("zypper install {}", "zypper refresh && zypper install {}"),
    "pacman": ("pacman -Syu {}", "pacman -Syu {}"),
    "rpm-ostree": ("rpm-ostree install --apply-live {}", "rpm-ostree upgrade"),
}


def _source_steps(install: ToolkitInstall) -> list[str]:
    """Return the commands that add NVIDIA's repository, after disabling any retired source list.

    A retired list has no new release, and apt refuses a list that names another key for the same site.
    """
    if any(install.package_sources.values()) or install.package_manager not in ADD_SOURCE:
        return []
    retired = install.package_sources
    disable = [f"mv {shlex.quote(path)} {shlex.quote(path + '.disabled')}" for path in retired]
    return [*disable, ADD_SOURCE[install.package_manager]]


def how_to_install(snapshot: Snapshot) -> str:
    install = snapshot.toolkit_install
    if install is None or install.package_manager not in COMMANDS:
        return f"Install the {HOOK_PACKAGE} package"
    steps = [*_source_steps(install), COMMANDS[install.package_manager][0].format(HOOK_PACKAGE)]
    return f"As root, run `{' && '.join(steps)}`"


def how_to_upgrade(toolkit: Toolkit) -> str:
    if toolkit.is_operators:
        return (
            f"Upgrade the GPU Operator's chart to v{SAFE_OPERATOR} or later, or set "
            f"toolkit.version=v{SAFE_RELEASE} or later in the chart."
        )
    install, packages = toolkit.snapshot.toolkit_install, toolkit.packages
    goal = f"{SAFE_RELEASE} or later"
    if install is None or not packages:
        whose = (
            "" if toolkit.directory == PACKAGED_DIRECTORY else ", which is not in the packages' directory,"
        )
        return f"Upgrade {toolkit.binary}{whose} and its libnvidia-container to {goal}."
    is_nvidias = any(package.by_nvidia for package in packages.values())
    held = [name for name, package in packages.items() if package.held]
    steps = _source_steps(install) if is_nvidias else []
    if held:
        steps.append(f"apt-mark unhold {' '.join(held)}")
    steps.append(COMMANDS[install.package_manager][1].format(" ".join(packages)))
    remedy = f"Upgrade all toolkit packages to {goal}. As root, run `{' && '.join(steps)}`"
    if install.package_manager == "rpm-ostree":
        remedy += ", and reboot"
    if not is_nvidias and install.package_manager in ADD_SOURCE:
        return f"{remedy}. If the distribution has no such release, install the packages from {SITE}."
    return f"{remedy}. Running containers are not affected."
