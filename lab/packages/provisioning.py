"""What the examples for images need: Packer, and for the node cloud-init, venv and gpunode's dependencies."""

import sys
from pathlib import Path

from lab.cache import debian
from lab.cache.conda import install_from_conda_forge
from lab.cache.rootfs import rootfs
from lab.cache.store import cached
from lab.commands import run
from lab.packages import apt
from lab.packages.signing import key

_PACKER = "packer=1.9.5"  # The last release under an open-source licence.
_PACKAGES = ["cloud-init", "python3-venv"]
_NODE_PYTHON = "3.11"
_LOCK = Path(__file__).parents[2] / "requirements-dev.txt"


def packer() -> Path:
    def install(out: Path) -> None:
        install_from_conda_forge(out, _PACKER)

    return cached("packer", [_PACKER], install) / "env/bin/packer"


def repository() -> Path:
    """Debian's real packages, with all that a node lacks for them."""

    def build(out: Path) -> None:
        debian.download(_PACKAGES, out, status=rootfs() / "var/lib/dpkg/status")
        apt.publish(out, [], key())

    return cached("repository-provisioning", [key().fingerprint, str(rootfs()), *_PACKAGES], build)


def dependencies_of(wheel: Path) -> Path:
    """A folder for pip's `find-links`, with what the wheel needs on a node."""

    def download(out: Path) -> None:
        wanted = ("--only-binary=:all:", f"--python-version={_NODE_PYTHON}", f"--constraint={_LOCK}")
        run(sys.executable, "-m", "pip", "download", "--quiet", *wanted, f"--dest={out}", wheel)
        (out / wheel.name).unlink()

    return cached("wheels", [_LOCK, _NODE_PYTHON], download)
