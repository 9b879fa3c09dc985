"""The templates that a user may replace: what each is given, and what it must then give."""

from dataclasses import dataclass, field
from types import SimpleNamespace

_BINARY = "/usr/bin/nvidia-container-runtime"
_CONTAINERD = ("plugins", "io.containerd.cri.v1.runtime", "containerd")
_RUNTIMES = (*_CONTAINERD, "runtimes")
_URL, _KEY = "https://repo.example.com/cuda", "/etc/apt/keyrings/gpunode-driver.gpg"
_REPOSITORY = {
    "repository": SimpleNamespace(
        name="driver",
        id="gpunode-driver",
        url=_URL,
        fingerprints=("0123",),
        suite="/",
        signs_packages=True,
        signs_index=True,
        only="",
    ),
    "manager": "dnf",
    "key": _KEY,
    "login": SimpleNamespace(user="user", password="password"),
}
_VERSION = "version = 3"


@dataclass(frozen=True)
class Sample:
    values: dict[str, object] = field(default_factory=dict)  # Every variable, with a typical value.
    # What the result must hold for those values, because the file is useless without or is read back.
    needs: tuple[str, ...] = ()


SAMPLES = {
    "containerd-bootstrap.toml": Sample({"version": 3, "runtimes": _RUNTIMES}, (_VERSION,)),
    "containerd-config.toml": Sample(
        {"version": 3, "runtimes": _RUNTIMES, "binary": _BINARY}, (_VERSION, _BINARY)
    ),
    "crio-drop-in.conf": Sample(),
    "dkms-compiler.conf": Sample({"script": "/opt/rh/enable"}, ("/opt/rh/enable",)),
    "dracut-driver.conf": Sample({"path": "/etc/modprobe.d/a.conf"}, ("/etc/modprobe.d/a.conf",)),
    "driver-pin": Sample({"release": "580.95.05"}, ("Pin: version 580.95.05-*",)),
    "driver-record": Sample(
        {"choice": SimpleNamespace(release="580.95.05", modules="open", is_signed=True, origin="nvidia")},
        ("version=580.95.05", "modules=open", "signed=yes", "source=nvidia"),
    ),
    "fabric-manager-condition.conf": Sample({}, ("[Service]",)),
    "gpunode-devices.path": Sample({}, ("[Path]",)),
    "gpunode-devices.rules": Sample({"service": "gpunode-devices.service"}, ("gpunode-devices.service",)),
    "gpunode-devices.service": Sample(
        {"script": "/etc/gpunode/devices.sh", "engines": ("containerd.service",)},
        ("[Service]", "/etc/gpunode/devices.sh"),
    ),
    "gpunode-devices.sh": Sample(
        {"quoted_root": "/run/nvidia/driver", "use_links": True, "char_links": True},
        ("/run/nvidia/driver", "\nchar_links=true\n"),
    ),
    "gpunode-persistence.service": Sample(
        {"nvidia_smi": "/usr/bin/nvidia-smi", "turns_off": True}, ("[Service]", "/usr/bin/nvidia-smi")
    ),
    "k0s-drop-in.toml": Sample({"version": 3}, (_VERSION,)),
    "k0s-upgrade.conf": Sample(
        {"program": "/usr/local/bin/k0s", "drop_in": "/etc/k0s/a.toml", "old_table": "a", "new_table": "b"},
        ("[Service]", "/etc/k0s/a.toml"),
    ),
    "k3s-base.tmpl": Sample({}, ('{{ template "base" . }}',)),
    "k3s-cluster.yaml": Sample(
        {
            "server": "https://a:6443",
            "token_file": "/etc/token",
            "starts_etcd": True,
            "allows_cgroup_v1": True,
        },
        ("https://a:6443", "/etc/token", "cluster-init"),
    ),
    "k3s-default-runtime.yaml": Sample({"handler": "nvidia"}, ("default-runtime", "nvidia")),
    "k3s-drop-in.toml": Sample(
        {"version": 3, "table": _CONTAINERD, "default": "nvidia"}, (_VERSION, "default_runtime_name")
    ),
    "k3s-handlers.tmpl": Sample(
        {"handlers": {"nvidia": _BINARY}, "runtimes": _RUNTIMES, "guarded": True, "systemd_cgroup": "true"},
        (_BINARY, "runtime_type", ".ExtraRuntimes"),
    ),
    "k3s.service": Sample({"binary": "/usr/local/bin/k3s", "role": "agent"}, ("/usr/local/bin/k3s agent",)),
    "modprobe-driver.conf": Sample({"module": "nvidia", "has_vfio": True}, ("nouveau", "vfio-pci")),
    "modprobe-options.conf": Sample(
        {"module": "nvidia", "options": {"NVreg_EnableGpuFirmware": "0"}}, ("NVreg_EnableGpuFirmware=0",)
    ),
    "repository.list": Sample(_REPOSITORY, (_URL, _KEY)),
    "repository.repo": Sample(_REPOSITORY, ("[gpunode-driver]", _URL, _KEY)),
    "runtime-proxy.conf": Sample({"path": "/etc/gpunode/proxy.env"}, ("/etc/gpunode/proxy.env",)),
    "toolkit-config.toml": Sample(),
}
