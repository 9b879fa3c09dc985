"""Other projects' configuration files. They lie outside the project, and are never copied into it.

A test that reads them is marked `real_files`, and is left out where they are absent.
"""

from dataclasses import dataclass, field

import pytest

from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, TOOLKIT_CONFIG
from tests.support.project import PROJECT

DIRECTORY = PROJECT.parent / "shared/real-files"


@dataclass(frozen=True)
class Slot:
    path: str
    engine: str | None  # The one that must be found.
    beside: dict[str, str] = field(default_factory=dict)
    default_is_withheld_for: str = ""


PLACES = {
    "toolkit": Slot(TOOLKIT_CONFIG, None),
    "containerd": Slot(CONTAINERD_CONFIG, "containerd"),
    "docker": Slot("/etc/docker/daemon.json", "docker"),
    "crio": Slot("/etc/crio/crio.conf.d/99-nvidia.conf", "crio"),
    "k3s-tmpl": Slot(
        f"{K3S_DIRECTORY}/config.toml.tmpl",
        "k3s",
        {"/etc/systemd/system/k3s.service": "[Service]\nExecStart=/usr/local/bin/k3s server\n"},
        "another cgroup driver",
    ),
}


def each(*directories):
    """As parameters. Without the files there is still one, since pytest skips a test that has none."""
    files = [file for directory in directories for file in sorted(DIRECTORY.glob(f"{directory}/*"))]
    return [
        pytest.param(file, id=f"{file.parent.name}/{file.name}", marks=pytest.mark.real_files)
        for file in files or [DIRECTORY]
    ]


def placed(tree, file):
    place = PLACES[file.parent.name]
    for path, text in place.beside.items():
        tree.write(path, text)
    return tree.write(place.path, file.read_bytes())
