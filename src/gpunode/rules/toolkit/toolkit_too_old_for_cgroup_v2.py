from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.model.toolkit_keys import NO_CGROUPS
from gpunode.rules.rule import Fault, Rule
from gpunode.rules.toolkit.helpers import install_of, with_versions
from gpunode.rules.toolkit.packages import how_to_upgrade
from gpunode.rules.toolkit.upgrade import with_package_fix


def check(host: HostState) -> Iterator[Fault]:
    if not install_of(host).has_only_cgroup_v2:
        return
    for use, _ in with_versions(host):
        toolkit = use.toolkit
        if toolkit.knows_cgroup_v2 or not use.hook_users:
            continue
        evidence = (
            f"This host has only cgroup v2, but its libnvidia-container {toolkit.library_version} supports "
            f"only cgroup v1. The library is used by {use.hook_users}."
        )
        remedy = how_to_upgrade(toolkit)
        if any(not package.by_nvidia for package in toolkit.packages.values()):
            remedy += (
                " Use NVIDIA's packages: a distribution's build may lack cgroup v2 in any version, and may "
                "be pinned."
            )
        if toolkit.value(NO_CGROUPS) is True:
            evidence += f" Containers start only because {use.stated(NO_CGROUPS)}."
            breaks = "Under a rootful engine, only containers that are given each device can use a GPU."
            yield with_package_fix(Fault(evidence, remedy, severity="warning", breaks=breaks), host, toolkit)
        else:
            yield with_package_fix(Fault(evidence, remedy), host, toolkit)


RULE = Rule(
    id="toolkit-too-old-for-cgroup-v2",
    severity="error",
    meaning="The host has only cgroup v2, and libnvidia-container is older than 1.8 or built without it.",
    breaks="No GPU container starts.",
    sign="`stat -fc %T /sys/fs/cgroup` prints `cgroup2fs`, and no `libnvidia-container-go.so` exists.",
    remedy="Upgrade all of the toolkit's packages, from NVIDIA's repository if the distribution's are old.",
    avoid="Setting `no-cgroups = true`, which denies containers their GPUs, or booting into cgroup v1. Both "
    "are easily forgotten and cause problems later.",
    symptoms=("cgroup subsystem devices not found",),
    fixed="with `gpu_allow=packages`",
    needs="host",
    explains=("container-without-gpu",),
    check=check,
    parts=("toolkit",),
)
