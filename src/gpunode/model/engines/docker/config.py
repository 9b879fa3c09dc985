"""What dockerd makes of `daemon.json` and its flags together."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.version import Version

from gpunode.errors import BadFileError
from gpunode.formats import json, toml
from gpunode.model.engine import NVIDIA
from gpunode.model.snapshot.model import Snapshot
from gpunode.onhost import encoding

RUNTIMES, DEFAULT, ADDED_RUNTIMES = "runtimes", "default-runtime", "add-runtime+"
SHORT_FLAGS = {"b": "bridge", "D": "debug", "G": "group", "H": "hosts", "l": "log-level", "p": "pidfile"}
COMPARABLE = (DEFAULT, "bridge", "containerd", "data-root", "log-driver", "log-level", "storage-driver")
SWITCHES = (
    "debug",
    "experimental",
    "icc",
    "init",
    "ip-forward",
    "ip-masq",
    "ip6tables",
    "iptables",
    "ipv6",
    "live-restore",
    "no-new-privileges",
    "selinux-enabled",
    "userland-proxy",
)
FEATURES, SPEC_DIRECTORIES = "feature+", "cdi-spec-dir+"
_LISTS = (ADDED_RUNTIMES, FEATURES, SPEC_DIRECTORIES)
FLAGS = ("*", "config-file", *_LISTS, "s", *SHORT_FLAGS, *COMPARABLE, *SWITCHES)
# The flags that may be repeated have keys in the plural.
REPEATED = (
    "authorization-plugin",
    "cdi-spec-dir",
    "default-address-pool",
    "default-network-opt",
    "default-ulimit",
    "dns-opt",
    "exec-opt",
    "feature",
    "host",
    "label",
    "log-opt",
    "node-generic-resource",
    "registry-mirror",
    "storage-opt",
)
KEYS_OF_FLAGS = {
    **SHORT_FLAGS,
    **{flag: flag + "s" for flag in REPEATED},
    FEATURES: "features",
    SPEC_DIRECTORIES: "cdi-spec-dirs",
    "insecure-registry": "insecure-registries",
    "s": "storage-driver",
}
FIRST_LENIENT = Version("23")  # It has --validate, and takes an empty file and a byte-order mark.


@dataclass(frozen=True)
class Problem:
    """A reason why dockerd would not start, with the edit that fixes it if there is a safe one."""

    evidence: str
    remedy: str
    values: Mapping[toml.Key, Any] = field(default_factory=dict)
    remove: tuple[str, ...] = ()

    @property
    def is_fixable(self) -> bool:
        return bool(self.values or self.remove)


class DaemonConfig:
    def __init__(
        self, snapshot: Snapshot, path: str, flags: Mapping[str, str], release: Version | None
    ) -> None:
        self.path, self.flags, self.release = path, flags, release
        self.text = snapshot.text(path)
        self.values = snapshot.parsed(path, json.parse)
        declared = self.values.get(RUNTIMES) or {}
        if not isinstance(declared, dict) or not all(isinstance(entry, dict) for entry in declared.values()):
            raise BadFileError(f'{RUNTIMES} should look like {{"nvidia": {{"path": "…"}}}}', path=path)
        if not isinstance(self.values.get(DEFAULT) or "", str):
            raise BadFileError(f"{DEFAULT} should be a string", path=path)
        self._declared: dict[str, toml.Table] = declared
        self.can_validate = release is not None and release >= FIRST_LENIENT
        self.default_runtime = str(self.values.get(DEFAULT) or flags.get(DEFAULT) or "runc")
        by_flag = flags.get(SPEC_DIRECTORIES, "").splitlines()
        self.spec_directories = by_flag or self.values.get("cdi-spec-dirs")
        is_in_file = self.values.get("live-restore") in (True, "true")
        self.has_live_restore = is_in_file or flags.get("live-restore") in ("", "true")

    @property
    def runtimes(self) -> dict[str, str]:
        """Each runtime's path. Those of the flags and of the file add up at a start, and the file wins."""
        added = (flag.partition("=") for flag in self.flags.get(ADDED_RUNTIMES, "").splitlines())
        return {
            **{name.strip().lower(): path.strip() for name, _, path in added},
            **{name: str(_field(entry, "path") or "") for name, entry in self._declared.items()},
        }

    @property
    def cdi_feature(self) -> Any:
        """Whether the file or a flag turns CDI on. None where neither says."""
        for feature in self.flags.get(FEATURES, "").splitlines():
            name, _, value = feature.partition("=")
            if name == "cdi":
                return value.lower() not in ("false", "f", "0")
        return toml.lookup(self.values, ("features", "cdi"))

    def problems(self, will_have_nvidia: bool) -> list[Problem]:
        return [*self._of_form(), *self._of_runtimes(will_have_nvidia), *self._clashes()]

    def _of_form(self) -> Iterator[Problem]:
        if self.text is not None and self.release and self.release < FIRST_LENIENT:
            if encoding.mark_of(self.text):
                evidence = f"Docker {self.release} rejects the byte-order mark of {self.path}"
                yield Problem(evidence, f"Save {self.path} without the byte-order mark.")
            elif not self.text.strip():
                yield Problem(
                    f"Docker {self.release} rejects {self.path}, which is empty",
                    f"Write {{}} in {self.path}.",
                )
        if self.text is None and self.flags.get("config-file"):
            evidence = f"--config-file names {self.path}, which does not exist"
            yield Problem(evidence, f"Create {self.path}.", {(RUNTIMES,): {}})
        for key in SWITCHES:
            if (value := self.values.get(key)) in ("true", "false"):
                evidence = f"{key} in {self.path} is a string, but must be true or false"
                yield Problem(
                    evidence, f"Remove the quotes around the value of {key}.", {(key,): value == "true"}
                )

    def _of_runtimes(self, will_have_nvidia: bool) -> Iterator[Problem]:
        if "runc" in self._declared:
            yield Problem(
                f"{self.path} declares a runtime named runc, but that name is reserved",
                "Give that runtime another name.",
            )
        for name, entry in self._declared.items():
            if name != NVIDIA and not _field(entry, "path") and not _field(entry, "runtimetype"):
                yield Problem(
                    f"the runtime {name} in {self.path} has no path", f'Add a path to the "{name}" runtime.'
                )
        default = self.default_runtime
        is_a_shim = "." in default and "/" not in default
        if default not in (*self.runtimes, "runc", NVIDIA) and not is_a_shim:
            is_replaced = will_have_nvidia and DEFAULT not in self.flags
            yield Problem(
                f"the default runtime, {default}, is not declared",
                f'Declare "{default}" under "{RUNTIMES}" in {self.path}.',
                {(DEFAULT,): "runc"} if is_replaced else {},
            )

    def _clashes(self) -> Iterator[Problem]:
        for flag, given in self.flags.items():
            key = KEYS_OF_FLAGS.get(flag, flag)
            if key not in self.values:
                continue
            spelled = "-" * min(len(flag), 2) + flag.rstrip("+")
            evidence = f"{key} is set both in {self.path} and by the service's {spelled}"
            written = self.values[key]
            as_switch = {"": True, "true": True, "false": False}.get(given)
            if (key in COMPARABLE and written == given) or (key in SWITCHES and written is as_switch):
                yield Problem(
                    evidence, f"Remove {key} from {self.path}. The flag has the same value.", remove=(key,)
                )
            else:
                yield Problem(
                    evidence,
                    f"Set {key} in only one of the two places. `systemctl cat docker` shows the flags.",
                )


def _field(entry: toml.Table, name: str) -> Any:
    """Return a field as Go reads it: the name may be in any case, and the last one wins."""
    return next((value for key, value in reversed(entry.items()) if key.lower() == name), None)
