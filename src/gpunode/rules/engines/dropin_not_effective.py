import contextlib
from collections.abc import Iterator
from functools import partial

from gpunode.errors import FileError
from gpunode.formats import toml
from gpunode.model.engine import CRI_TABLES, NVIDIA, is_nvidia
from gpunode.model.engines.containerd.config import ConfigFile, Layer, globs_from_working_directory
from gpunode.model.engines.containerd.engine import DEFAULT_NAME, RUNTIMES, Containerd
from gpunode.model.engines.containerd.state import DROP_INS
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.host_state import HostState
from gpunode.rules.engines.handlers import missing_handlers, set_and_activate
from gpunode.rules.rule import Fault, Rule

NO_HANDLER = 'Pods that ask for the "nvidia" runtime cannot start.'


def _nvidia_layer(file: ConfigFile) -> Layer | None:
    layers = (Layer(file, dialect) for dialect in CRI_TABLES)
    declaring = (layer for layer in layers if toml.lookup(layer.table, (*RUNTIMES, NVIDIA)) is not None)
    return next(declaring, None)


def _unread_drop_ins(host: HostState) -> Iterator[Layer]:
    read = {file.path for engine in host.engines_of(Containerd) for file in engine.config.files}
    listings = host.snapshot.listings  # A snapshot from an earlier release may lack these listings.
    for path in (path for pattern in DROP_INS if pattern in listings for path in listings[pattern].paths):
        with contextlib.suppress(FileError):  # No engine reads the file, so it may be broken.
            if path not in read and (
                layer := _nvidia_layer(ConfigFile(path, host.snapshot.parsed(path, toml.parse)))
            ):
                yield layer


def _why_unread(engine: Containerd, path: str) -> str:
    config = engine.config
    has_relative_pattern = any("*" in name and name[0] != "/" for name in config.root.data.get("imports", []))
    cause = f'{path} declares the "nvidia" runtime, but {engine.config_path} does not import that file.'
    if has_relative_pattern and config.knows_release and globs_from_working_directory(config.release):
        cause += f" containerd {config.release} resolves a relative import pattern from {engine.directory}."
    return cause


def _fault(host: HostState, engine: Containerd, lost: Layer, cause: str) -> Fault | None:
    """Return the fault, or None if nothing is lost. No fix loads the file: that would change too much."""
    loses_default = is_nvidia(str(toml.lookup(lost.table, DEFAULT_NAME))) and not (
        engine.defaults_to_toolkit or host.settings.default_runtime is not None
    )
    about_default = (
        " The default runtime in that file has no effect. To make nvidia the default, set "
        "gpu_default_runtime=true."
        if loses_default
        else ""
    )
    if NVIDIA in engine.handlers:
        if not loses_default:
            return None
        breaks = "Pods that name no RuntimeClass get no GPU."
        return Fault(cause, about_default.strip(), severity="warning", breaks=breaks)
    toolkit, missing = host.toolkit_of(engine), missing_handlers(host, engine)
    is_ours = missing and toolkit and not toolkit.is_operators
    return Fault(
        f'{cause} So {engine.title} has no "nvidia" runtime.',
        f"Declare the runtime in {engine.source}, which containerd reads.{about_default}",
        partial(set_and_activate, engine, missing) if is_ours else None,
        "error" if is_ours else "warning",
        breaks=NO_HANDLER,
    )


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        for path in engine.idle_drop_ins if isinstance(engine, Crio) else []:
            has_it = NVIDIA in engine.handlers
            yield Fault(
                f"{path} has nvidia settings, but CRI-O does not read that directory. Toolkit 1.18.0 to "
                "1.19.0 wrote its settings there.",
                f'Remove {path} once CRI-O has an "nvidia" runtime. If the file sets a default runtime, set '
                "gpu_default_runtime instead.",
                severity="advice" if has_it else "warning",
                breaks="The settings in that file have no effect." if has_it else NO_HANDLER,
            )
        if not isinstance(engine, Containerd):
            continue
        config = engine.config
        for layer in _unread_drop_ins(host):
            cause = _why_unread(engine, layer.file.path)
            remedy = f"Remove {layer.file.path}. {engine.source} already declares the runtime."
            breaks = "Nothing. An edit of that file has no effect."
            idle = Fault(cause, remedy, severity="advice", breaks=breaks)
            yield _fault(host, engine, layer, cause) or idle
        for file in config.files if config.layers and not config.merges_deeply else ():
            last, wiped = config.layers[-1].file, _nvidia_layer(file)
            if wiped and wiped.dialect == config.dialect and file is not last:
                cause = (
                    f'{file.path} declares the "nvidia" runtime, but on containerd 1.x the import '
                    f"{last.path} replaces its whole CRI table."
                )
                if fault := _fault(host, engine, wiped, cause):
                    yield fault


RULE = Rule(
    id="dropin-not-effective",
    severity="error",
    meaning='A file declares the "nvidia" runtime, but the engine does not read the file, or an import '
    "replaces it.",
    breaks='Pods that ask for the "nvidia" runtime cannot start. If it should be the default, other pods '
    "get no GPU.",
    sign="`grep -rl nvidia /etc/containerd` finds a file, but `containerd config dump` lacks the runtime.",
    remedy="Declare the runtime in a file that is read. On containerd 1.x, keep all CRI settings in one "
    "file.",
    avoid="Importing a small CRI drop-in on containerd 1.x: it replaces all of the root file's CRI settings.",
    explains=("runtime-not-registered",),
    symptoms=('no runtime for "nvidia" is configured', "failed to find runtime handler nvidia"),
    vague_symptoms=("could not load NVML library",),
    hints=("/etc/containerd/config.d", "/etc/crio/conf.d"),
    fixed="yes",
    check=check,
    parts=("runtime",),
)
