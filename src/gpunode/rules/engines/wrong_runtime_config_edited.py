from collections.abc import Iterator
from dataclasses import dataclass

from gpunode.errors import FileError
from gpunode.formats import toml
from gpunode.model.engine import CRI_TABLES, Engine, is_nvidia
from gpunode.model.engines.containerd.config import load_files
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import CONFIG, DEFAULT_NAME, RUNTIMES, Containerd
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.k3s.installs import RENDERED
from gpunode.model.host_state import HostState
from gpunode.model.settings import Settings
from gpunode.rules.rule import Fault, Rule


@dataclass(frozen=True)
class NvidiaSettings:
    """The nvidia handlers that a file declares, and its default runtime if that is an nvidia one."""

    handlers: list[str]
    default: str

    @classmethod
    def of(cls, data: toml.Table) -> "NvidiaSettings":
        tables = [toml.table_at(data, key) for key in CRI_TABLES.values()]
        handlers = [name for table in tables for name in toml.table_at(table, RUNTIMES) if is_nvidia(name)]
        defaults = (str(toml.lookup(table, DEFAULT_NAME)) for table in tables)
        return cls(handlers, next(filter(is_nvidia, defaults), ""))

    def not_given_by(self, engine: Engine) -> "NvidiaSettings":
        lacking = [name for name in self.handlers if name in engine.wanted_handlers]
        is_moot = engine.defaults_to_toolkit or engine.settings.default_runtime is False
        return NvidiaSettings(
            [name for name in lacking if name not in engine.handlers], "" if is_moot else self.default
        )

    def __str__(self) -> str:
        parts = [f'the "{name}" runtime' for name in self.handlers]
        return " and ".join([*parts, f"{self.default} as the default"] if is_nvidia(self.default) else parts)

    def remedy(self, engine: Engine) -> str:
        steps = [f"Run `gpunode apply` to add the runtime to {engine.title}."] if self.handlers else []
        steps += (
            ["To make nvidia the default, set gpu_default_runtime=true."] if is_nvidia(self.default) else []
        )
        return " ".join(steps)


def _is_read_by_a_containerd(host: HostState) -> bool:
    """Return whether a containerd for pods reads the usual file, whatever `gpu_runtimes` says."""
    # In a tree, the file alone does not show that there is a containerd.
    is_named = Containerd.name in (host.settings.runtimes or ())
    return any(
        isinstance(engine, Containerd)
        and (engine.unit or engine.process or is_named)
        and engine.config_path == CONFIG
        and engine.serves_pods
        for engine in Containerd.find(host.snapshot, host.settings if is_named else Settings())
    )


def _in_the_usual_file(host: HostState) -> Iterator[tuple[str, NvidiaSettings]]:
    try:
        files = [] if _is_read_by_a_containerd(host) else load_files(host.snapshot, CONFIG)
    except FileError:
        return  # If anything reads it, that is config-file-invalid.
    for file in files:
        if str(found := NvidiaSettings.of(file.data)):
            yield file.path, found


def _in_the_rendered_file(engine: K3sFamily) -> Iterator[Fault]:
    rendered = engine.rendered
    working = {name: binary for name, binary in rendered.users_handlers.items() if engine.locate(binary)}
    default = rendered.fixed_default or ""
    found = NvidiaSettings([*working], default if default in working else "")
    # The Operator writes there by design, and does so again after each start.
    by_operator = any("/toolkit/" in binary for binary in working.values())
    yield from _lost_at_next_start(engine, engine.path(RENDERED), found, by_operator)


def _lost_at_next_start(
    engine: Engine, path: str, found: NvidiaSettings, by_operator: bool = False
) -> Iterator[Fault]:
    if str(lost := found.not_given_by(engine)):
        yield Fault(
            f"{path} has {lost}, but {engine.title} regenerates that file at each start without those "
            "settings.",
            lost.remedy(engine),
            severity="advice" if by_operator else None,
            breaks="Those settings are gone after each start, until the GPU Operator writes them again."
            if by_operator
            else "Those settings are lost at the next start.",
        )


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        if not isinstance(engine, K3sFamily | Embedded):
            continue
        for path, found in _in_the_usual_file(host):
            if path in engine.config_inputs:
                continue
            lacking = found.not_given_by(engine)
            yield Fault(
                f"{path} has {found}, but the containerd of {engine.title} does not read it.",
                lacking.remedy(engine) or f"No action is needed: {engine.title} has its own settings.",
                severity=None if str(lacking) else "advice",
                breaks="Those settings have no effect." if str(lacking) else "Nothing.",
            )
        if isinstance(engine, K3sFamily):
            yield from _in_the_rendered_file(engine)
        elif engine.generated:
            try:
                found = NvidiaSettings.of(engine.snapshot.parsed(engine.generated, toml.parse))
            except FileError:
                continue  # The next start replaces it.
            yield from _lost_at_next_start(engine, engine.generated, found)


RULE = Rule(
    id="wrong-runtime-config-edited",
    severity="warning",
    meaning="The nvidia settings are in a file that the kubelet's containerd does not read, or that is "
    "regenerated at each start.",
    breaks="Those settings have no effect, or are lost at the next start.",
    sign="`ps -o args -C containerd` names a config under `/var/lib/rancher`, `/var/snap/microk8s` or "
    "`/etc/k0s`, and nvidia's entry is elsewhere.",
    remedy="Use the distribution's own config files, and give the GPU Operator the socket and config paths "
    "of that containerd.",
    avoid="Pointing the Operator at a k3s or RKE2 template, or moving the kubelet to Docker.",
    symptoms=(
        "could not load NVML library",
        "Failed to initialize NVML: could not load NVML library",
        "Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND",
        "could not load NVML library: libnvidia-ml.so.1: cannot open shared object file",
        'no runtime for "nvidia" is configured',
        "unable to dial: dial unix /runtime/sock-dir/containerd.sock",
        "dial unix /runtime/sock-dir/containerd.sock: connect: no such file or directory",
        "Incompatible strategy detected auto",
        "Detected non-NVML platform",
        "Incompatible platform detected",
        "invalid device discovery strategy",
    ),
    vague_symptoms=("Insufficient nvidia.com/gpu", "No devices found. Waiting indefinitely"),
    hints=("k3s*/etc/containerd/config.toml", "rke2", "microk8s", "runtime configure --runtime=containerd"),
    check=check,
    parts=("runtime",),
)
