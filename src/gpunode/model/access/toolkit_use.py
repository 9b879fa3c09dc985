"""A toolkit as this run will leave it, and which of its parts the host's engines call."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from gpunode.formats import toml
from gpunode.model.cdi.specs import Cdi
from gpunode.model.cdi_spec import GPU_KIND
from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.engine import SYSTEM_DIRECTORIES, Engine
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.podman import Podman
from gpunode.model.host_state import HostState
from gpunode.model.operator.state import TOOLKIT
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit.install import HOOK, LDCONFIGS, PACKAGED_CONFIG, Toolkit
from gpunode.model.toolkit_keys import MODE

SKIP_MODE_DETECTION = (HOOK, "skip-mode-detection")
BY_RUNTIME, BY_DOCKER, BY_PODMAN = (
    'the "nvidia" runtime in legacy mode',
    "`docker run --gpus`",
    "Podman's hook file",
)


class ToolkitUse:
    def __init__(self, host: HostState, toolkit: Toolkit) -> None:
        self.host, self.snapshot = host, host.snapshot
        coming = {} if toolkit.is_operators else host.settings.toolkit_config
        self.toolkit = dataclasses.replace(toolkit, coming=coming)

    @cached_property
    def engines(self) -> list[Engine]:
        """The engines that run this toolkit's runtime, or are about to. Podman runs none."""
        return [
            engine
            for engine in self.host.engines
            if not isinstance(engine, Podman)
            if (own := self.host.toolkit_of(engine)) and own.config_path == self.toolkit.config_path
        ]

    @cached_property
    def dockers_without_cdi(self) -> list[Engine]:
        """The Docker engines whose `--gpus` adds the hook by itself, where the hook is installed."""
        dockers: list[Engine] = [engine for engine in self.engines if isinstance(engine, Docker)]
        if not dockers or self.toolkit.config_path != PACKAGED_CONFIG:
            return []
        cdi = Cdi(self.host)
        has_spec = any(
            spec.kind == GPU_KIND
            for reader in cdi.readers
            if reader.name == Docker.name and reader.release and reader.release.release >= (29, 2)
            for spec in cdi.read_by(reader)
        )
        return [] if has_spec else dockers

    @property
    def has_hook(self) -> bool:
        return any(self.snapshot.program(f"{path}/{HOOK}").executable for path in SYSTEM_DIRECTORIES)

    @cached_property
    def direct_callers(self) -> list[str]:
        """What calls the hook directly. In the CDI modes, the runtime strips the hook from a container."""
        default = self.host.settings.default_runtime
        by_docker = any(
            not (docker.defaults_to_toolkit if default is None else default)
            for docker in self.dockers_without_cdi
        )
        by_podman = self.toolkit.config_path == PACKAGED_CONFIG and any(
            isinstance(engine, Podman) and engine.legacy_hooks for engine in self.host.engines
        )
        return ([BY_DOCKER] if by_docker and self.has_hook else []) + ([BY_PODMAN] if by_podman else [])

    @property
    def hook_refuses(self) -> bool:
        """Whether the hook refuses a direct call. It needs legacy mode, which `auto` means off Tegra."""
        is_auto = self.toolkit.value(MODE) in (None, "auto")
        is_legacy = not self.toolkit.is_on_tegra if is_auto else self.toolkit.value(MODE) == "legacy"
        return not (is_legacy or self.toolkit.predates_modes or self.toolkit.value(SKIP_MODE_DETECTION))

    @property
    def runs_legacy(self) -> bool:
        has_only_podman = bool(self.host.engines) and all(isinstance(e, Podman) for e in self.host.engines)
        return self.toolkit.mode == "legacy" and not has_only_podman

    @cached_property
    def hook_users(self) -> str:
        """What goes through the hook and libnvidia-container, in words. Empty if nothing does."""
        direct = [] if self.hook_refuses else self.direct_callers
        return " and ".join([BY_RUNTIME, *direct] if self.runs_legacy else direct)

    def source_of(self, key: toml.Key) -> str:
        return "gpu_toolkit_config" if key in self.toolkit.coming else self.toolkit.config_path

    def stated(self, key: toml.Key) -> str:
        """Return a clause that says where the key is set, and to what."""
        value = self.toolkit.value(key)
        if value is None:
            return f"{self.toolkit.config_path} leaves {'.'.join(key)} unset"
        return f"{self.source_of(key)} sets {toolkit_settings.describe({key: value})}"

    def set(self, values: Mapping[toml.Key, Any]) -> list[Edit]:
        """Return the edits that set these values. Refuse a key that the user has set."""
        # Otherwise two fixes would undo each other at every run.
        if theirs := [".".join(key) for key in values if key in self.host.settings.toolkit_config]:
            raise NoSafeFixError(
                f"gpunode does not override your own value of {', '.join(theirs)}. In gpu_toolkit_config, "
                f"set {toolkit_settings.describe(values)}."
            )
        return toolkit_settings.set_values(self.toolkit, values)

    def working_ldconfig(self, *preferred: str) -> str | None:
        """Return an ldconfig that is a real binary, spelled as a value for the `ldconfig` key."""
        for path in (*preferred, *LDCONFIGS):
            if (program := self.snapshot.program(path)).executable and not program.script:
                return f"@{path}"
        return None


def uses(host: HostState) -> list[ToolkitUse]:
    """Return the use of each toolkit, except one that the Operator has left behind or will write again."""
    part = host.operator.parts.get(TOOLKIT)
    is_settled = part is None or part.state == "ready"
    return [ToolkitUse(host, toolkit) for toolkit in host.toolkits if is_settled or not toolkit.is_operators]
