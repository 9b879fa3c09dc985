"""The real Docker, and an image for kind's nodes."""

from pathlib import Path

from lab.cache.debian import unpack
from lab.cache.rootfs import rootfs
from lab.cache.store import cached
from lab.commands import run

SUITE = "trixie"


def docker_tree() -> Path:
    """A tree with dockerd, its helpers and its client in usr/bin, and nothing else."""

    def build(out: Path) -> None:
        unpack(SUITE, ["docker.io", "docker-cli"], out / "package")
        (out / "usr/bin").mkdir(parents=True)
        for program in out.glob("package/usr/*bin/docker*"):
            program.rename(out / "usr/bin" / program.name)
        run("rm", "-r", out / "package")

    return cached("docker", [SUITE], build)


def node_image() -> Path:
    """The lab's Debian as an archive for `docker import`, with no Python: kind's image promises none."""

    def build(out: Path) -> None:
        left_out = ["*python*", "*perl*", "*ssh*", "*gconv*", "./usr/share/*", "./var/*/*"]
        run("tar", "-cf", out / "node.tar", *(f"--exclude={name}" for name in left_out), "-C", rootfs(), ".")

    return cached("kind-image", [str(rootfs()), Path(__file__)], build) / "node.tar"


def dockerd_binary() -> Path:
    """Runnable on this machine."""
    return docker_tree() / "usr/bin/dockerd"
