"""What on a host reads CDI specs: from where, up to which schema, and whether it needs NVIDIA's."""

import contextlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from packaging.version import Version

from gpunode.errors import FileError
from gpunode.formats import toml
from gpunode.model.cdi_spec import GPU_KIND, SAVED, VOLATILE
from gpunode.model.engine import NVIDIA, Engine
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.podman import Podman
from gpunode.model.host_state import HostState
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import MODE

# The first release that reads each schema, by the CDI library that it is built with. A schema that is
# not listed is held against a release only if an older schema is.
FIRST_TO_READ: Mapping[str, Mapping[str, str]] = {
    "podman": {"0.5.0": "4.3", "0.6.0": "4.7", "0.7.0": "5.1", "0.8.0": "5.2", "1.0.0": "5.5"},
    "crio": {"0.5.0": "1.25", "0.6.0": "1.28", "0.7.0": "1.30", "0.8.0": "1.31", "1.0.0": "1.33"},
    "docker": {"0.7.0": "26.1", "0.8.0": "27.4", "1.0.0": "28.1", "1.1.0": "29.2"},
    "containerd": {"0.7.0": "1.7.16"},
}
DOCKER_KNOWS_CDI, DOCKER_DEFAULTS_TO_CDI = Version("25"), Version("28.2")
DOCKER_PREFERS_SPEC = Version("29.2")  # For `--gpus`, which falls back to the hook only if there is none.
CDI_MODE = ("nvidia-container-runtime", "modes", "cdi")


@dataclass(frozen=True)
class Reader:
    name: str
    release: Version | None
    directories: tuple[str, ...]  # A later one wins.
    needs_gpu_spec: bool  # Kubernetes does not: its device plugin brings a spec of its own.
    # Milder if another method reaches the GPUs.
    severity_if_missing: Literal["error", "warning"] | None = "error"

    def __str__(self) -> str:
        return f"{self.name} {self.release}" if self.release else self.name

    def upgrade_for(self, schema: Version) -> Version | None:
        """Return the release that this reader needs for the schema, or None if it may read it already."""
        firsts = FIRST_TO_READ.get(self.name, {})
        needed = max((Version(firsts[known]) for known in firsts if Version(known) <= schema), default=None)
        return needed if needed and self.release and self.release < needed else None


def readers(host: HostState) -> list[Reader]:
    found: list[Reader | None] = []
    for engine in host.engines:
        with contextlib.suppress(FileError):  # Other rules report the file.
            found.append(_of_engine(host, engine))
    for toolkit in host.toolkits:
        with contextlib.suppress(FileError):
            found.append(_of_toolkit(toolkit, host.settings.toolkit_config))
    return list(dict.fromkeys(filter(None, found)))


def usual_name(directory: str) -> str:
    directory = posixpath.normpath(directory)
    return VOLATILE if directory == "/run/cdi" else directory


def _directories(configured: Any) -> tuple[str, ...]:
    given = configured if isinstance(configured, list) else []
    directories = [usual_name(path) for path in given if isinstance(path, str) and path.startswith("/")]
    return tuple(dict.fromkeys(directories)) or (SAVED, VOLATILE)


def _live_release(engine: Engine) -> Version | None:
    number = re.search(r"\d+\.\d+\.\d+", str(engine.live.facts.get("version", "")) if engine.live else "")
    return Version(number[0]) if number else None


def _of_engine(host: HostState, engine: Engine) -> Reader | None:
    if isinstance(engine, Podman):
        directories = _directories(engine.spec_directories)
        reader = Reader(engine.name, engine.release, directories, needs_gpu_spec=True)
        return reader if engine.knows_cdi else None
    if isinstance(engine, Containerd):
        config = engine.config
        if config.release < Version("1.7") or config.cri.get("enable_cdi", config.merges_deeply) is not True:
            return None
        release = config.release if engine.snapshot.version_of(engine.program) else None
        directories = _directories(config.cri.get("cdi_spec_dirs"))
        return Reader("containerd", release, directories, needs_gpu_spec=False)
    if isinstance(engine, Crio):
        directories = _directories(engine.config.value(("crio", "runtime", "cdi_spec_dirs")))
        return Reader(engine.name, _live_release(engine), directories, needs_gpu_spec=False)
    return _of_docker(host, engine) if isinstance(engine, Docker) else None


def _of_docker(host: HostState, engine: Docker) -> Reader | None:
    """Return Docker as a reader, or None if it has CDI off."""
    # `--gpus` and the nvidia runtime work without a spec. nvkind and the Operator turn CDI on with none.
    is_on, release = engine.config.cdi_feature, _live_release(engine) or engine.config.release
    if release and release < DOCKER_KNOWS_CDI:
        return None
    if not is_on and (is_on is False or release is None or release < DOCKER_DEFAULTS_TO_CDI):
        return None
    directories, installer = _directories(engine.config.spec_directories), host.operator.installer
    if is_on and not (installer and installer.file_of(engine)):
        severity: Literal["error", "warning"] = "warning" if NVIDIA in engine.handlers else "error"
        return Reader(engine.name, release, directories, needs_gpu_spec=True, severity_if_missing=severity)
    prefers_spec = release is not None and release >= DOCKER_PREFERS_SPEC
    return Reader(engine.name, release, directories, needs_gpu_spec=prefers_spec, severity_if_missing=None)


def _of_toolkit(toolkit: Toolkit, wanted: Mapping[toml.Key, Any]) -> Reader | None:
    """Return the toolkit as a reader, if its file will set cdi mode after this run."""
    mode, kind, directories = (
        wanted.get(key, toolkit.value(key))
        for key in (MODE, (*CDI_MODE, "default-kind"), (*CDI_MODE, "spec-dirs"))
    )
    if mode != "cdi" or toolkit.is_operators:
        return None
    needs_gpu_spec = kind in (None, GPU_KIND)
    return Reader("the toolkit in cdi mode", None, _directories(directories), needs_gpu_spec)
