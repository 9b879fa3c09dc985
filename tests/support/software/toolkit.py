"""A toolkit of a given release, with its packages, on a made-up `Host`."""

import gzip

from gpunode.formats import toml, toml_edit
from tests.support.hosts import RUNTIME, TOOLKIT_CONFIG

HOOK = "/usr/bin/nvidia-container-runtime-hook"
FOUR = (
    *("nvidia-container-toolkit", "nvidia-container-toolkit-base"),
    *("libnvidia-container-tools", "libnvidia-container1"),
)
NVIDIA = "NVIDIA CORPORATION <cudatools@nvidia.com>"
DISTRIBUTION = "NVIDIA Maintainers <team@lists.example>"


def released(host, version, binary=RUNTIME):
    return host.program(binary, f'\x7fELF -X example/internal/info.version={version}"\n')


def toolkit(host, version="1.20.0", **values):
    """Under a k3s that runs it. A value goes into the table that has a key of its name."""
    host.k3s().runs(nvidia=RUNTIME).program(HOOK).program("/sbin/ldconfig")
    return configured(released(host, version), **values)


def configured(host, path=TOOLKIT_CONFIG, **values):
    tables = {
        **dict.fromkeys(("root", "ldconfig", "no_cgroups"), ("nvidia-container-cli",)),
        **dict.fromkeys(("mode", "runtimes", "log_level"), ("nvidia-container-runtime",)),
        **{name: ("features",) for name in values if name.startswith(("allow_", "disable_cuda"))},
    }
    keyed = {(*tables.get(name, ()), name.replace("_", "-")): value for name, value in values.items()}
    return host.write(path, toml_edit.set_values("", keyed))


def debs(host, versions, maintainer=NVIDIA, held=(), changelog=None):
    """`versions` is one for all four packages, or one for each name."""
    versions = dict.fromkeys(FOUR, versions) if isinstance(versions, str) else versions
    entries = (
        f"Package: {name}\nStatus: {'hold' if name in held else 'install'} ok installed\n"
        f"Maintainer: {maintainer}\nVersion: {version}\nDescription: a part\n of the toolkit\n"
        for name, version in versions.items()
    )
    if changelog is not None:
        host.write(f"/usr/share/doc/{FOUR[0]}/changelog.Debian.gz", gzip.compress(changelog.encode()))
    return host.write("/var/lib/dpkg/status", "\n".join(entries))


def cgroup_v2(host):
    return host.write("/sys/fs/cgroup/cgroup.controllers", "cpu memory\n")


def value_after_fix(host, rule, key, **settings):
    """Also shows that the finding is gone, and that a second run has nothing to do."""
    assert host.finding(rule, **settings).edits
    host.write_plan(**settings)
    assert rule not in host.rules(**settings) and host.plan(**settings).is_empty
    return toml.lookup(toml.parse(host.read(TOOLKIT_CONFIG)), key)


def not_checked(host, rule):
    return [one.reason for one in host.plan().not_checked if one.rule == rule]
