"""Unpacking Debian's packages, of any release, without touching this machine's apt state."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.cache.host_tools import DEBIAN_KEYRING, install_host_tools
from lab.cache.store import cache_root, cached, locked
from lab.commands import run

NODE_SUITE = "bookworm"
_PUBLIC_MIRROR = "http://deb.debian.org/debian"


def mirror() -> str:
    """The Debian mirror that apt uses here, or the public one where it uses none."""
    known = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    return next((uri.rstrip("/") for uri in known.split() if uri.startswith("http")), _PUBLIC_MIRROR)


def unpack(suite: str, packages: list[str], into: Path) -> None:
    """Unpack just these packages, without what they depend on."""
    with apt_get(suite) as command, tempfile.TemporaryDirectory(dir=cache_root()) as downloads:
        run(*command, "download", *packages, cwd=Path(downloads))
        for package in Path(downloads).glob("*.deb"):
            run("dpkg", "-x", package, into)


def unpack_layer(packages: list[str], into: Path) -> None:
    """Unpack packages of the nodes' release as a layer for a node's root."""
    unpack(NODE_SUITE, packages, into)
    # In the base system these are links, which a folder in a layer would cover.
    for folder in filter(Path.is_dir, (into / "bin", into / "lib")):
        shutil.copytree(folder, into / "usr" / folder.name, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(folder)


def download(packages: list[str], into: Path, status: Path | None = None, components: str = "main") -> None:
    """The nodes' release's .deb files. Given a system's dpkg `status`, also what that lacks for them."""
    into.mkdir(parents=True, exist_ok=True)
    with apt_get(NODE_SUITE, components) as command:
        if status is not None:
            system = (f"-oDir::State::Status={status}", "--no-install-recommends")
            steps = run(*command, *system, "--simulate", "install", *packages).splitlines()
            packages = [step.split()[1] for step in steps if step.startswith("Inst ")]
        run(*command, "download", *packages, cwd=into)
    for file in into.glob("*%3a*.deb"):  # An epoch's colon, which a web server would decode.
        file.rename(file.with_name(file.name.replace("%3a", "_")))


@contextmanager
def apt_get(suite: str, components: str = "main") -> Iterator[list[str]]:
    """The command line of an apt-get that knows only this release, with fresh lists."""
    install_host_tools()
    keys = keyring(suite)
    state = cache_root() / "apt" / suite
    settings = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::Etc::PreferencesParts": state / "lists" / "partial",
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": "/dev/null",
        "Dir::Cache": state,
        "Acquire::Check-Valid-Until": "false",  # A caching mirror may hold an old index of testing.
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
        "APT::Sandbox::User": "root",
    }
    command = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    with locked(f"apt-{suite}"):
        (state / "lists" / "partial").mkdir(parents=True, exist_ok=True)
        (state / "sources.list").write_text(f"deb [signed-by={keys}] {mirror()} {suite} {components}\n")
        run(*command, "update")
        yield command


def keyring(suite: str) -> Path:
    """The keys of a release. Ubuntu's copy of Debian's keyring can be too old for the newer ones."""
    if suite == NODE_SUITE:
        return DEBIAN_KEYRING
    folder = cached("keyring", [NODE_SUITE], lambda out: unpack(NODE_SUITE, ["debian-archive-keyring"], out))
    return folder / DEBIAN_KEYRING.relative_to("/")
