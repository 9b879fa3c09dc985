"""Podman: no daemon and no handlers. A container gets its GPUs from a CDI spec."""

from collections.abc import Mapping
from typing import Any

from packaging.version import Version

from gpunode.formats import toml
from gpunode.model import kubernetes
from gpunode.model.cdi_spec import SAVED
from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.engine import SYSTEM_DIRECTORIES, Engine
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.reads import Reads
from gpunode.onhost.verify.podman_check import API, FIRST_WITH_CDI

PROGRAMS = [f"{directory}/podman" for directory in SYSTEM_DIRECTORIES]
CRIO_PROGRAMS = ("/usr/bin/crio", "/usr/local/bin/crio")  # It shares the hooks.
CONFIGS = (
    "/usr/share/containers/containers.conf",
    "/etc/containers/containers.conf",
    "/etc/containers/containers.conf.d/*.conf",
)
HOOKS = tuple(
    f"{directory}/containers/oci/hooks.d/oci-nvidia-hook.json" for directory in ("/usr/share", "/etc")
)
NO_HANDLERS = 'Podman needs no "nvidia" runtime. Start its containers with `--device nvidia.com/gpu=all`.'


class Podman(Engine):
    name = "podman"
    api = API
    workload_noun = "container"
    has_daemon = False
    is_often_unused = True
    start_seconds = 0
    wanted_handlers = ()
    source = "its CDI specs"
    default_handler = ""
    reads = Reads(
        paths=(
            *(("version", path) for path in PROGRAMS),
            *(("program", path) for path in CRIO_PROGRAMS),
            *(("file", path) for path in (*CONFIGS, *HOOKS)),
        ),
    )

    def __init__(self, snapshot: Snapshot, settings: Settings, program: str) -> None:
        super().__init__(snapshot, settings, "")
        self.program = program
        self.release = snapshot.version_of(program)

    @classmethod
    def find(cls, snapshot: Snapshot, settings: Settings) -> list[Engine]:
        found = [path for path in PROGRAMS if snapshot.program(path).executable]
        if cls.name in (settings.runtimes or ()):
            return [cls(snapshot, settings, (found or PROGRAMS)[0])] if found or not snapshot.live else []
        if not found:
            return []
        podman = cls(snapshot, settings, found[0])
        return [podman] if podman.is_used_for_gpus or not kubernetes.has_kubelet(snapshot) else []

    @property
    def is_used_for_gpus(self) -> bool:
        seen = self.snapshot.gpu_containers
        engines = [container.engine for container in seen.containers] if seen else []
        return seen is not None and (seen.podman_use == "gpus" or self.name in engines)

    @property
    def knows_cdi(self) -> bool:
        return self.release is None or self.release.release >= FIRST_WITH_CDI

    @property
    def spec_directories(self) -> Any:
        """The CDI spec directories, or None for CDI's own default."""
        # `cdi_spec_dirs` came with 5.5, whose default left /var/run/cdi out.
        if self.release is None or self.release < Version("5.5"):
            return None
        directories = [SAVED] if self.release < Version("5.6") else None
        for path in (path for pattern in CONFIGS for path in self.snapshot.glob(pattern)):
            config = self.snapshot.parsed(path, toml.parse)
            directories = toml.lookup(config, ("engine", "cdi_spec_dirs")) or directories
        return directories

    @property
    def legacy_hooks(self) -> list[str]:
        """The hook files that Podman reads. Newer releases read the second directory only if told to."""
        read = HOOKS[:1] if self.knows_cdi else HOOKS
        return [path for path in read if path in self.snapshot.files and not self.snapshot.is_absent(path)]

    @property
    def socket(self) -> str:
        """Podman's program, which starts the test container, since there is no socket."""
        return self.program

    @property
    def handlers(self) -> Mapping[str, str]:
        return {}

    def set_handlers(self, binaries: Mapping[str, str]) -> list[Edit]:
        raise NoSafeFixError(NO_HANDLERS)

    def set_default(self, handler: str | None) -> list[Edit]:
        raise NoSafeFixError(NO_HANDLERS)

    def restart_hazards(self) -> list[str]:
        return []

    @property
    def config_inputs(self) -> list[str]:
        return []
