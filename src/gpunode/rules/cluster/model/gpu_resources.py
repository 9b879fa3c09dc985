"""The GPUs that a Node advertises and that a pod asks for."""

import re
from collections import Counter
from collections.abc import Mapping

from gpunode.kube.objects import Object

GPU = "nvidia.com/gpu"
PLUGIN_IMAGE_NAME = "k8s-device-plugin"
PLUGIN_PROGRAM = "nvidia-device-plugin"
GKE_PLUGIN = "nvidia-gpu-device-plugin"  # Its program and its image.
# With MIG slices and renamed shares. Network cards and cards for VMs are under nvidia.com too.
GPU_NAMES = re.compile(r"nvidia\.com/(gpu|mig-.+?)(\.shared)?")

_POWERS = {"k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


def count_of(quantity: object) -> int:
    """Parse a quantity: the server writes 1000 as "1k"."""
    text = str(quantity)
    if text.endswith("i"):
        return int(float(text[:-2]) * 1024 ** _POWERS[text[-2]])
    return int(float(text[:-1]) * 1000 ** _POWERS[text[-1]] if text[-1] in _POWERS else float(text))


def _among(quantities: Mapping[str, str] | None, names: re.Pattern[str]) -> Counter[str]:
    pairs = (quantities or {}).items()
    return Counter({name: count_of(text) for name, text in pairs if names.fullmatch(name)})


def advertised(node: Object, field: str = "allocatable", names: re.Pattern[str] = GPU_NAMES) -> Counter[str]:
    return +_among(node.get("status", {}).get(field), names)


def asked_by_container(container: Object, names: re.Pattern[str] = GPU_NAMES) -> Counter[str]:
    resources = container.get("resources") or {}
    return _among(resources.get("limits"), names) | _among(resources.get("requests"), names)


def asked_by(pod_spec: Object, names: re.Pattern[str] = GPU_NAMES) -> Counter[str]:
    """Count a pod's GPUs as the scheduler does: init containers take turns, beside earlier sidecars."""
    sidecars: Counter[str] = Counter()
    most: Counter[str] = Counter()
    for container in pod_spec.get("initContainers") or []:
        most |= sidecars + asked_by_container(container, names)
        if container.get("restartPolicy") == "Always":
            sidecars += asked_by_container(container, names)
    ordinary = (asked_by_container(container, names) for container in pod_spec["containers"])
    return most | sum(ordinary, sidecars)


def amounts(counts: Mapping[str, int]) -> str:
    return " and ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "none"


def _image_name(container: Object) -> str:
    return re.split("[:@]", container.get("image", "").rpartition("/")[2])[0]


def is_gkes_plugin(container: Object) -> bool:
    """Return whether the container runs GKE's plugin. Others give its name to a container of NVIDIA's."""
    program = "".join((container.get("command") or [])[:1]).rpartition("/")[2]
    return GKE_PLUGIN in (program, _image_name(container))


def plugin_container(pod_spec: Object) -> Object | None:
    """Return the container of NVIDIA's or GKE's device plugin. NVIDIA's image also runs other programs."""
    for container in pod_spec["containers"]:
        if is_gkes_plugin(container):
            return dict(container)
        command = container.get("command") or []
        words = " ".join([*command, *(container.get("args") or [])]).split()
        has_image = PLUGIN_IMAGE_NAME in _image_name(container)
        # A config manager names the program too, as the one to signal.
        is_run = any(word.strip(";").rpartition("/")[2] == PLUGIN_PROGRAM for word in words)
        is_operators = container["name"] == PLUGIN_PROGRAM  # It is started by a script from a ConfigMap.
        if (is_run and command[:1] != ["config-manager"]) or is_operators or (has_image and not command):
            return dict(container)
    return None
