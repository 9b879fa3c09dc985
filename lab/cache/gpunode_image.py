"""The image of the project's Containerfile, built by Debian's buildah with no registry."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from lab.cache.debian import NODE_SUITE, mirror, unpack_layer
from lab.cache.host_tools import DEBIAN_KEYRING, install_host_tools
from lab.cache.rpm_tools import run_with
from lab.cache.store import cache_root, cached, digest
from lab.commands import run

_PROJECT = Path(__file__).parents[2]
_REPOSITORY = "lab.invalid/gpunode"
_UNUSED_SECONDS = 3600
_BASE_PACKAGES = "python3,python3-pip,libstdc++6"
_BUILDAH_PACKAGES = ["buildah", "golang-github-containers-common", "golang-github-containers-image"]
_BUILDAH_PACKAGES += ["libassuan0", "libdevmapper1.02.1", "libgpgme11", "libsubid4"]

# It runs in a chroot, where buildah's layers are kept between builds and pip has this machine's network.
_BUILD = """
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
mount --bind /tmp/work /var/tmp
mount --bind /tmp/work/resolv.conf /etc/resolv.conf
mount --bind /tmp/work/hosts /etc/hosts
export TMPDIR=/var/tmp BUILDAH_ISOLATION=chroot
buildah() {{ command buildah --root=/tmp/layers --storage-driver=overlay "$@"; }}
if ! buildah inspect --type=image {base} >/dev/null 2>&1; then
    container=$(buildah from scratch)
    buildah add "$container" /tmp/base/base.tar /
    buildah config --env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --rm "$container" {base}
fi
buildah build --layers --pull-never --network=host --build-arg=BASE={base} --tag={name} \
    --volume=/tmp/work/pip:/etc/xdg/pip:ro --file=Containerfile /tmp/project
buildah push {name} docker-archive:/tmp/out/image.tar:{name}
"""


def gpunode_image() -> tuple[str, Path]:
    """Its name, whose tag changes with the source, and its archive."""
    base = cached("gpunode-base", [NODE_SUITE, _BASE_PACKAGES], _bootstrap)
    inputs: list[str | Path] = [base.name, _BUILD]
    for file in _sources():
        inputs += [str(file.relative_to(_PROJECT)), file]
    name = f"{_REPOSITORY}:{digest(inputs)}"
    folder = cached("gpunode-image", [name], lambda out: _build(base, name, out))
    folder.touch()
    return name, folder / "image.tar"


def _sources() -> list[Path]:
    ignore_file = _PROJECT / ".dockerignore"
    kept = [_PROJECT / line[1:] for line in ignore_file.read_text().splitlines() if line.startswith("!")]
    files = (file for path in kept for file in (path, *path.rglob("*")) if file.is_file())
    return [
        _PROJECT / "Containerfile",
        ignore_file,
        *sorted(f for f in files if "__pycache__" not in f.parts),
    ]


def _bootstrap(out: Path) -> None:
    """In place of the official Python image, which has these packages too."""
    install_host_tools()
    run(
        *("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=essential"),
        f"--include={_BASE_PACKAGES}",
        f"--keyring={DEBIAN_KEYRING}",
        *('--aptopt=Acquire::Check-Valid-Until "false"', '--aptopt=Acquire::Retries "3"'),
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "locale", "man")),
        *(NODE_SUITE, out / "base.tar", f"deb {mirror()} {NODE_SUITE} main"),
    )


def _unpack_buildah(out: Path) -> None:
    unpack_layer(_BUILDAH_PACKAGES, out)
    (out / "etc/hosts").touch()  # A place to mount this machine's.


def _build(base: Path, name: str, out: Path) -> None:
    # Each edit of the source leaves an archive of 400 MB, which no node has mounted.
    for old in cache_root().glob("gpunode-image-*"):
        if time.time() - old.stat().st_mtime > _UNUSED_SECONDS:
            shutil.rmtree(old)
    buildah = cached("buildah", [NODE_SUITE, *_BUILDAH_PACKAGES], _unpack_buildah)
    layers = cache_root() / "gpunode-layers"
    layers.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_root()) as folder:
        work = Path(folder)
        for file in ("resolv.conf", "hosts"):
            shutil.copy(Path("/etc", file), work)
        _configure_pip(work / "pip")
        binds = {_PROJECT: "project", base: "base", layers: "layers", work: "work", out: "out"}
        script = _BUILD.format(base=f"localhost/{base.name}", name=name)
        run_with(buildah, script, {source: f"/tmp/{target}" for source, target in binds.items()})


def _configure_pip(folder: Path) -> None:
    """As this process's environment does. The folder is mounted for the build, and is not in the image."""
    folder.mkdir()
    variables = {"index-url": "PIP_INDEX_URL", "timeout": "PIP_DEFAULT_TIMEOUT", "proxy": "https_proxy"}
    lines = [f"{key} = {os.environ[name]}" for key, name in variables.items() if os.environ.get(name)]
    if authorities := os.environ.get("PIP_CERT"):
        shutil.copy(authorities, folder / "authorities.pem")
        lines.append("cert = /etc/xdg/pip/authorities.pem")
    (folder / "pip.conf").write_text("\n".join(["[global]", *lines, ""]))
