"""Giving a node repositories. It serves them to itself, over HTTP on its own loopback."""

from pathlib import Path

from lab.disk import LAB_FOLDER, Disk
from lab.packages import repositories, systems
from lab.packages.signing import key

FOLDER = f"{LAB_FOLDER}/repositories"
REQUEST_LOG = "/var/log/lab-repository.log"
KEY = f"{LAB_FOLDER}/repository-key.asc"
_ADDRESS = "127.0.0.1:8070"
URL = f"http://{_ADDRESS}"


def start_server(disk: Disk, packages: Path) -> None:
    """`packages` holds distribution/, cuda/ and toolkit/."""
    disk.add_part("repository")
    disk.fill_in(
        "/etc/systemd/system/lab-repository.service", ADDRESS=_ADDRESS, FOLDER=FOLDER, LOG=REQUEST_LOG
    )
    disk.enable("lab-repository.service")
    disk.copy(key().public, KEY)
    serve(disk, "packages", packages)


def serve(disk: Disk, name: str, folder: Path) -> None:
    disk.bind_read_only(folder, f"{FOLDER}/{name}")


def serve_debian(disk: Disk) -> None:
    start_server(disk, repositories.for_apt(systems.debian()))
    set_apt_sources(disk, "packages/distribution")


def set_apt_sources(disk: Disk, *paths: str) -> None:
    """They stand for the distribution's own."""
    disk.write("/etc/apt/sources.list", "".join(f"deb [signed-by={KEY}] {URL}/{path} /\n" for path in paths))


def settings() -> dict[str, object]:
    """Every address is set, so that no run can turn to a vendor's."""
    found: dict[str, object] = {"gpu_k3s_source": f"{URL}/k3s"}
    paths = {"driver": "packages/cuda", "epel": "epel", "toolkit": "packages/toolkit", "runtime": "engines"}
    for name, path in paths.items():
        found[f"gpu_{name}_repo"] = f"{URL}/{path}"
        found[f"gpu_{name}_repo_fingerprint"] = key().fingerprint
    return found
