"""`nvidia-cdi-refresh`, which writes the spec at each boot and driver upgrade from toolkit 1.18 on."""

import posixpath
import re
from dataclasses import dataclass

from gpunode.model.cdi.readers import usual_name
from gpunode.model.edits import Edit, NoSafeFixError, SetText
from gpunode.model.snapshot.model import Snapshot, Unit

SERVICE = "nvidia-cdi-refresh.service"
ENV_FILE = "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"
OUTPUT = "NVIDIA_CTK_CDI_OUTPUT_FILE_PATH"
FEATURES = "NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS"
NAMING = "NVIDIA_CTK_CDI_GENERATE_DEVICE_NAME_STRATEGIES"
# The variables that shape what `nvidia-ctk cdi generate` writes.
OPTIONS = (
    FEATURES,
    NAMING,
    *(f"NVIDIA_CTK_{name}" for name in ("CDI_HOOK_PATH", "CONFIG", "DEV_ROOT", "DRIVER_ROOT")),
    *(
        f"NVIDIA_CTK_CDI_GENERATE_{name}"
        for name in (
            "CLASS",
            "CONFIG_SEARCH_PATHS",
            "CSV_CONTAINER_COMPAT_ROOT",
            "CSV_FILES",
            "CSV_IGNORE_PATTERNS",
            "DEVICE_IDS",
            "DISABLED_HOOKS",
            "ENABLED_HOOKS",
            "LDCONFIG_PATH",
            "LIBRARY_SEARCH_PATHS",
            "MODE",
            "NO_ALL_DEVICE",
            "VENDOR",
        )
    ),
)


@dataclass(frozen=True)
class Refresh:
    snapshot: Snapshot
    unit: Unit

    @classmethod
    def find(cls, snapshot: Snapshot) -> "Refresh | None":
        """Return the service, or None if it is absent or set to write another kind of device or no file."""
        unit = snapshot.units.get(SERVICE)
        if unit is None:
            return None
        refresh = cls(snapshot, unit)
        kind = {"NVIDIA_CTK_CDI_GENERATE_VENDOR": "nvidia.com", "NVIDIA_CTK_CDI_GENERATE_CLASS": "gpu"}
        is_for_gpus = all(unit.environment.get(name, usual) == usual for name, usual in kind.items())
        return refresh if is_for_gpus and refresh.output.startswith("/") else None

    @property
    def output(self) -> str:
        given = self.unit.flags.get("output") or self.unit.environment.get(OUTPUT, "")
        directory, name = posixpath.split(given)
        name = name if name.endswith((".yaml", ".json")) else name + ".yaml"
        return posixpath.join(usual_name(directory), name)

    @property
    def runs_at_boot(self) -> bool:
        """Whether the service writes the spec at boot. It skips a host whose driver is in a container."""
        driver = self.snapshot.driver
        return driver is None or (self.unit.enabled and not driver.devices.root)

    @property
    def options(self) -> dict[str, str]:
        return {name: value for name, value in self.unit.environment.items() if name in OPTIONS}

    def set_features(self, features: str) -> list[Edit]:
        """Return the edits that set the feature flags. systemd reads them at each start, with no reload."""
        if self.options.get(FEATURES, "") == features:
            return []
        line = f"{FEATURES}={features}"
        if ENV_FILE not in self.unit.files:
            raise NoSafeFixError(
                f"{SERVICE} would undo the fix, and gpunode cannot configure it, because it does not read "
                f"{ENV_FILE}. Add {line} to the environment of that unit."
            )
        text = self.snapshot.text(ENV_FILE) or ""
        if assignments := list(re.finditer(rf"(?m)^[ \t]*{FEATURES}[ \t]*=(?:\\\r?\n|[^\r\n])*", text)):
            start, end = assignments[-1].span()
            return [SetText(ENV_FILE, text[:start] + line + text[end:])]
        newline = "\r\n" if "\r\n" in text else "\n"
        ended = text if text.endswith("\n") or not text else text + newline
        return [SetText(ENV_FILE, ended + line + newline)]
