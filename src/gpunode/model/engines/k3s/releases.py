"""What each release of k3s can do. RKE2 builds in the k3s of its own version number."""

from packaging.version import Version

from gpunode.model.toolkit.install import OPERATOR_DIRECTORY, PACKAGED_DIRECTORY

# The first patch of each minor 1.x that got the feature. Later minors have it; earlier ones never do.
BASE_TEMPLATE = {24: 17, 25: 13, 26: 8, 27: 5, 28: 1}
DEFAULT_RUNTIME = {26: 12, 27: 9, 28: 5, 29: 0}
REGISTRY_DIRECTORY = {26: 13, 27: 10, 28: 6, 29: 1}
SYSTEM_DIRECTORIES = {26: 14, 27: 11, 28: 7, 29: 2}
CDI_AND_SERVICE_PATH = {28: 15, 29: 10, 30: 6, 31: 2}
CONTAINERD_2 = {31: 6, 32: 2}
AFTER_THE_KNOWN = {36: 0}

# What k3s detects beside nvidia and nvidia-cdi.
OTHER_RUNTIMES = (
    "crun",
    "nvidia-experimental",
    "lunatic",
    "slight",
    "spin",
    "wws",
    "wasmedge",
    "wasmer",
    "wasmtime",
)


class Release:
    """A release's features. An unknown version, as in a tree, gets only what is safe on old and new."""

    def __init__(self, version: Version | None) -> None:
        self.version = version
        self.has_base_template = self._has(BASE_TEMPLATE, if_unknown=True)
        self.has_default_runtime = self._has(DEFAULT_RUNTIME, if_unknown=True)
        self.detects_cdi = self._has(CDI_AND_SERVICE_PATH, if_unknown=False)
        # Whether it may give templates fields and functions that gpunode does not know.
        self.may_know_more = self._has(AFTER_THE_KNOWN, if_unknown=True)

    def _has(self, firsts: dict[int, int], if_unknown: bool) -> bool:
        if self.version is None:
            return if_unknown
        minor = self.version.minor
        return self.version.micro >= firsts[minor] if minor in firsts else minor > max(firsts)

    def has_containerd_2(self, if_unknown: bool) -> bool:
        """Return whether it has containerd 2, which came with config-v3.toml.tmpl."""
        return self._has(CONTAINERD_2, if_unknown)

    def has_registry_directory(self, if_unknown: bool) -> bool:
        """Return whether its base template sets `registry.config_path`."""
        return self._has(REGISTRY_DIRECTORY, if_unknown)

    def search_directories(self, service_path: list[str], if_unknown: bool = False) -> list[str]:
        """Return where k3s looks for the toolkit as it starts, in its order.

        With no release known: where every release looks, or with `if_unknown`, where current ones do.
        """
        if self._has(CDI_AND_SERVICE_PATH, if_unknown):
            return [OPERATOR_DIRECTORY, *service_path]
        if self._has(SYSTEM_DIRECTORIES, if_unknown=False):
            return [OPERATOR_DIRECTORY, "/usr/sbin", "/usr/local/sbin", PACKAGED_DIRECTORY, "/usr/local/bin"]
        return [OPERATOR_DIRECTORY, PACKAGED_DIRECTORY]
