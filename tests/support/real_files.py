"""Other projects' configuration files. They lie outside the project, and are never copied into it.

A test that reads them is marked `real_files`, and is left out where they are absent.
"""

from dataclasses import dataclass, field

import pytest

from tests.support.hosts import CONTAINERD_CONFIG, K3S_FOLDER, TOOLKIT_CONFIG
from tests.support.project import PROJECT

FOLDER = PROJECT.parent / "shared/real-files"


@dataclass(frozen=True)
class Place:
    path: str
    engine: str | None  # The one that must be found.
    beside: dict[str, str] = field(default_factory=dict)
    default_is_withheld_for: str = ""


PLACES = {
    "toolkit": Place(TOOLKIT_CONFIG, None),
    "containerd": Place(CONTAINERD_CONFIG, "containerd"),
    "docker": Place("/etc/docker/daemon.json", "docker"),
    "crio": Place("/etc/crio/crio.conf.d/99-nvidia.conf", "crio"),
    "k3s-tmpl": Place(
        f"{K3S_FOLDER}/config.toml.tmpl",
        "k3s",
        {"/etc/systemd/system/k3s.service": "[Service]\nExecStart=/usr/local/bin/k3s server\n"},
        "another cgroup driver",
    ),
}


def each(*folders):
    """As parameters. Without the files there is still one, since pytest skips a test that has none."""
    files = [file for folder in folders for file in sorted(FOLDER.glob(f"{folder}/*"))]
    return [
        pytest.param(file, id=f"{file.parent.name}/{file.name}", marks=pytest.mark.real_files)
        for file in files or [FOLDER]
    ]


def placed(tree, file):
    place = PLACES[file.parent.name]
    for path, text in place.beside.items():
        tree.write(path, text)
    return tree.write(place.path, file.read_bytes())
