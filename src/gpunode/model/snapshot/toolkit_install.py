"""How the toolkit is installed."""

# ruff: noqa: RUF012  # pydantic copies each default.
import re
from typing import Annotated

from packaging.version import Version
from pydantic import Field

from gpunode.model.snapshot.record import Record


def release_in(text: str) -> Version | None:
    """Return the upstream release in a version such as `1:1.17.8+dfsg-1` or `1.18.0~rc.2-1`."""
    text = text.rpartition("+really")[2].lstrip(".")  # Debian's way of going back to an earlier release.
    found = re.match(
        r"(?:\d+:)?(\d{1,9}\.\d{1,9}\.\d{1,9})(?:(?:[~._-]|-0\.(?:\d+\.)?)?(rc)\.?(\d{1,9}))?", text
    )
    return Version("".join(found.groups(""))) if found else None


class Package(Record):
    version: str
    by_nvidia: bool = False  # A distribution's build may hold fixes that its number does not show.
    held: bool = False
    fixes: list[str] | None = None  # The CVEs in a distribution's changelog; None if there is none.

    @property
    def release(self) -> Version | None:
        return release_in(self.version)


class RuntimeLogs(Record):
    """The large logs that the toolkit has written into containerd's bundles. Sizes are in bytes."""

    directories: Annotated[list[str], Field(alias="folders")]
    count: int
    size: int
    run_size: int
    run_free: int


class ToolkitInstall(Record):
    releases: dict[str, str] = {}  # Of each runtime binary; empty if it does not say.
    library_releases: dict[str, str] = {}  # Of the libnvidia-container that goes with each.
    without_cgroup_v2: list[str] = []  # The binaries whose library was built so.
    package_manager: str = ""
    package_sources: dict[str, bool] = {}  # NVIDIA's repositories by file, and whether each is kept up.
    packages: dict[str, Package] | None = None  # None if the database could not be asked.
    roots_with_driver: dict[str, bool] = {}  # For each `root` in a config.toml.
    is_tegra: bool = False
    has_only_cgroup_v2: bool = False
    in_user_namespace: bool = False
    in_lxc: bool = False
    runtime_logs: RuntimeLogs | None = None  # None if there is no large one.
