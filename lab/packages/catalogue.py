"""The stand-in packages: the lab's stand-ins and the real engines, under their vendors' names."""

import re
from dataclasses import replace
from pathlib import Path

from lab.cache.docker import docker_tree, dockerd_binary
from lab.cache.engines import containerd_binary, containerd_tree
from lab.cache.rootfs import library_folder
from lab.cache.stand_ins import driver_files, go_program
from lab.commands import LabError, run
from lab.packages.package import Files, Link, Package, part, tree
from lab.packages.systems import System

DRIVER_VERSIONS = System.drivers
# The first is too old for cgroup v2, and the second is vulnerable.
TOOLKIT_VERSIONS = ("1.7.0", "1.17.4", "1.19.1", "1.20.0")

_NVIDIA = "The lab, in NVIDIA's place <lab@nvidia.invalid>"
_OPEN = "Dual MIT/GPL"
_UNITS = "/usr/lib/systemd/system"
_BUILD = "if command -v dkms >/dev/null; then dkms autoinstall; fi"
_START = "systemctl daemon-reload; systemctl enable --quiet {0}; systemctl restart {0}"
_TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
_PERSISTENCED = """\
[Service]
Type=forking
ExecStart=/usr/bin/nvidia-persistenced
ExecStopPost=/bin/rm -f /run/gpunode-lab/persistence-is-on

[Install]
WantedBy=multi-user.target
"""


def distribution(system: System) -> list[Package]:
    makefile = {f"/usr/lib/modules/{system.kernel}/build/Makefile": "# Stands for the kernel's headers.\n"}
    return [
        Package("dkms", "3.0.10-8", part("dkms")),
        Package(system.headers, system.headers_version, makefile, after_install=_BUILD),
    ]


def driver(system: System, version: str, epoch: str = "") -> list[Package]:
    """None of them blocks nouveau or rebuilds the initramfs, so a test shows that the product does."""
    exact = f"{epoch}{version}-1"
    common = f"nvidia-kernel-common = {exact}"

    def modules(name: str, other: str, licence: str) -> Package:
        return replace(
            _dkms_modules(name, exact, version, licence),
            depends=["dkms", common],
            provides=[f"nvidia-kmod = {exact}"],
            conflicts=[other],
        )

    persistenced: Files = {**part("persistenced"), f"{_UNITS}/nvidia-persistenced.service": _PERSISTENCED}
    manager, library = "nvidia-fabricmanager", "libnvidia-nscq"
    if (branch := int(version[:3])) < 580:
        manager, library = system.old_fabric_manager.format(branch), f"{library}-{branch}"
    packages = [
        Package("nvidia-kernel-common", exact),
        modules(system.open_modules, system.proprietary_modules, _OPEN),
        modules(system.proprietary_modules, system.open_modules, "NVIDIA"),
        Package("libnvidia-ml1", exact, _libraries(version), [common], after_install="ldconfig"),
        Package(
            system.user_space, exact, _smi(version), [f"libnvidia-ml1 = {exact}", f"nvidia-kmod = {exact}"]
        ),
        Package("nvidia-persistenced", exact, persistenced, [common]),
        Package(manager, f"{version}-1", _fabric_manager(version)),
        Package(library, f"{version}-1"),
    ]
    return [replace(package, maker=_NVIDIA) for package in packages]


def canonical_driver(version: str) -> list[Package]:
    """Ubuntu's -server packages. The branch is in each name, and one branch shuts out the others."""
    exact, branch = f"{version}-0ubuntu0.26.04.1", version[:3]

    def named(stem: str, kind: str = "") -> str:
        return f"{stem}-{branch}-server{kind}"

    def sole(package: Package, role: str, *needs: str) -> Package:
        depends = [f"{need} = {exact}" if branch in need else need for need in needs]
        return replace(package, depends=depends, provides=[role], conflicts=[role])

    def plain(stem: str, files: Files, *needs: str) -> Package:
        return sole(Package(named(stem), exact, files), stem, *needs)

    common, compute = named("nvidia-kernel-common"), named("libnvidia-compute")
    packages = [
        plain("nvidia-kernel-common", {}),
        replace(plain("libnvidia-compute", _libraries(version), common), after_install="ldconfig"),
        plain("libnvidia-encode", {}, compute),
        plain("nvidia-utils", _smi(version), compute),
        plain("nvidia-compute-utils", part("persistenced"), compute),
        sole(
            Package(f"nvidia-fabricmanager-{branch}", exact, _fabric_manager(version)), "nvidia-fabricmanager"
        ),
        sole(Package(f"libnvidia-nscq-{branch}", exact), "libnvidia-nscq"),
    ]
    for kind, licence in (("", "NVIDIA"), ("-open", _OPEN)):
        source = named("nvidia-kernel-source", kind)
        modules = _dkms_modules(named("nvidia-dkms", kind), exact, version, licence)
        headless = [f"{name} = {exact}" for name in (common, source, compute, named("nvidia-compute-utils"))]
        packages += [
            sole(Package(source, exact), "nvidia-kernel-source"),
            sole(modules, "nvidia-dkms-kernel", "dkms", source, common),
            Package(named("nvidia-headless-no-dkms", kind), exact, depends=headless),
        ]
    return packages


def _dkms_modules(name: str, exact: str, version: str, licence: str) -> Package:
    return Package(
        name,
        exact,
        {f"/usr/src/nvidia-{version}/module": f"version:        {version}\nlicense:        {licence}\n"},
        after_install=_BUILD,
        before_removal=f"dkms remove nvidia/{version} --all",
    )


def _libraries(version: str) -> Files:
    found: dict[str, Path | Link] = {}
    for name in ("libnvidia-ml.so", "libcuda.so"):
        found[f"/{library_folder()}/{name}.{version}"] = driver_files(version) / f"{name}.{version}"
        found[f"/{library_folder()}/{name}.1"] = Link(f"{name}.{version}")
    return found


def _smi(version: str) -> Files:
    return {"/usr/bin/nvidia-smi": driver_files(version) / "nvidia-smi"}


def _fabric_manager(version: str) -> Files:
    return {
        path: file.read_text().replace("$(cat /usr/lib/gpunode-lab/driver-version)", version)
        for path, file in part("fabric-manager").items()
    }


def kernel_core(release: str) -> Package:
    """Modules name the symbols that they need, as on the RHEL family."""
    return Package("kernel-core", release, provides=[f"kernel(module_layout) = {release}"])


def signed_modules(system: System, version: str, kernel: str) -> Package:
    """AlmaLinux's, for that `kernel_core`. They lie where DKMS builds, since the lab's kernel looks there."""
    exact, folder = f"3:{version}-1", f"/usr/lib/modules/{system.kernel}"
    text = f"version:        {version}\nlicense:        {_OPEN}\nsigner:         the lab\n"
    return Package(
        "kmod-nvidia-open",
        exact,
        {f"{folder}/updates/dkms/{name}.ko": text for name in ("nvidia", "nvidia-modeset", "nvidia-uvm")},
        depends=[f"kernel(module_layout) = {kernel}", f"nvidia-kernel-common = {exact}"],
        provides=[f"nvidia-kmod = {exact}"],
        after_install=f"cd {folder} && ls updates/dkms/*.ko | sed 's/$/:/' >modules.dep",
    )


def toolkit(version: str) -> list[Package]:
    exact, default = f"{version}-1", "/usr/share/nvidia-container-toolkit/config.toml"
    # To link it again for each version would take a second each.
    built = b"Runtime version 1.20.0"
    runtime = go_program("nvidia-container-runtime").read_bytes()
    if built not in runtime:
        raise LabError(f"the runtime's stand-in no longer says {built.decode()}")
    wanted = f"Runtime version {version}".encode().ljust(len(built), b"\n")
    base: dict[str, Path | bytes] = {
        "/usr/bin/nvidia-container-runtime": runtime.replace(built, wanted),
        "/usr/bin/nvidia-ctk": go_program("nvidia-ctk"),
        default: part("toolkit")[_TOOLKIT_CONFIG],
    }
    hook = "nvidia-container-runtime-hook"
    packages = [
        Package("libnvidia-container1", exact),
        Package("libnvidia-container-tools", exact, depends=[f"libnvidia-container1 = {exact}"]),
        Package(
            "nvidia-container-toolkit-base",
            exact,
            base,
            after_install=f"[ -e {_TOOLKIT_CONFIG} ] || install -D -m 644 {default} {_TOOLKIT_CONFIG}",
        ),
        Package(
            "nvidia-container-toolkit",
            exact,
            {f"/usr/bin/{hook}": (Path(__file__).parent.parent / "stand_ins" / hook).read_text()},
            [f"nvidia-container-toolkit-base = {exact}", f"libnvidia-container-tools = {exact}"],
        ),
    ]
    return [replace(package, maker=_NVIDIA) for package in packages]


def containerd_version() -> str:
    return _version(containerd_binary("2"))


def docker_version() -> str:
    return _version(dockerd_binary())


def k3s_version() -> str:
    return run(go_program("k3s", "new"), "--version").split()[2]


def containerd(release: str) -> Package:
    """As Docker's own package, it turns CRI off and starts at once."""
    files: dict[str, Path | str] = {
        **tree(containerd_tree("2")),
        **part("containerd"),
        "/usr/bin/runc": go_program("runc"),
        "/etc/containerd/config.toml": 'disabled_plugins = ["cri"]\n',
    }
    return Package(
        "containerd.io",
        f"{containerd_version()}-{release}",
        files,
        provides=["containerd", "runc"],
        after_install=_START.format("containerd"),
    )


def docker(release: str) -> list[Package]:
    version, daemon = f"5:{docker_version()}-{release}", tree(docker_tree())
    client = {"/usr/bin/docker": daemon.pop("/usr/bin/docker")}
    units = {
        path: file.read_text().replace("$DOCKER_OPTS", "--bridge=none --iptables=false --ip-forward=false")
        for path, file in part("docker").items()
        if path.startswith(_UNITS)
    }
    return [
        Package("docker-ce-cli", version, client),
        Package(
            "docker-ce",
            version,
            {**daemon, **units},
            ["containerd.io", "docker-ce-cli"],
            after_install=_START.format("docker"),
        ),
    ]


def _version(program: Path) -> str:
    return str(re.findall(r"\d+\.\d+\.\d+", run(program, "--version"))[0])
