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

NO_HANDLER = "Pods that name the nvidia handler do not start."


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
    cause = f"{path} declares the nvidia handler, but no imports line of {engine.config_path} leads to it."
    if has_relative_pattern and config.knows_release and globs_from_working_directory(config.release):
        cause += f" containerd {config.release} takes a relative pattern from {engine.directory}."
    return cause


def _fault(host: HostState, engine: Containerd, lost: Layer, cause: str) -> Fault | None:
    """Return the fault, or None if nothing is lost. No fix loads the file: that would change too much."""
    loses_default = is_nvidia(str(toml.lookup(lost.table, DEFAULT_NAME))) and not (
        engine.defaults_to_toolkit or host.settings.default_runtime is not None
    )
    about_default = " Its default runtime is not in force; set gpu_default_runtime." if loses_default else ""
    if NVIDIA in engine.handlers:
        if not loses_default:
            return None
        breaks = "Pods that name no handler get no GPU."
        return Fault(cause, about_default.strip(), severity="warning", breaks=breaks)
    toolkit, missing = host.toolkit_of(engine), missing_handlers(host, engine)
    is_ours = missing and toolkit and not toolkit.is_operators
    return Fault(
        f"{cause} So {engine.name} lacks it.",
        f"Declare it in {engine.source}, which counts.{about_default}",
        partial(set_and_activate, engine, missing) if is_ours else None,
        "error" if is_ours else "warning",
        breaks=NO_HANDLER,
    )


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        for path in engine.idle_drop_ins if isinstance(engine, Crio) else []:
            has_it = NVIDIA in engine.handlers
            yield Fault(
                f"{path} is about nvidia, but CRI-O does not read that directory. "
                "Toolkit 1.18.0 to 1.19.0 wrote there.",
                "Remove it once CRI-O has the handler. A default runtime in it needs gpu_default_runtime.",
                severity="advice" if has_it else "warning",
                breaks="Only that file's own settings have no effect." if has_it else NO_HANDLER,
            )
        if not isinstance(engine, Containerd):
            continue
        config = engine.config
        for layer in _unread_drop_ins(host):
            cause = _why_unread(engine, layer.file.path)
            remedy = f"Remove it: {engine.source} has the handler."
            breaks = "Nothing. An edit of that file has no effect."
            idle = Fault(cause, remedy, severity="advice", breaks=breaks)
            yield _fault(host, engine, layer, cause) or idle
        for file in config.files if config.layers and not config.merges_deeply else ():
            last, wiped = config.layers[-1].file, _nvidia_layer(file)
            if wiped and wiped.dialect == config.dialect and file is not last:
                cause = (
                    f"{file.path} declares the nvidia handler, but on containerd 1.x "
                    f"the import {last.path} replaces its whole CRI table."
                )
                if fault := _fault(host, engine, wiped, cause):
                    yield fault


RULE = Rule(
    id="dropin-not-effective",
    severity="error",
    meaning="A file declares the nvidia handler, but the engine does not read it, or an import wipes it out.",
    breaks="Pods that name the nvidia handler do not start, or get no GPU where it should be the default.",
    sign="`grep -rl nvidia /etc/containerd` finds a file, but `containerd config dump` lacks the handler.",
    remedy="Declare the handler in a file that counts. On containerd 1.x, keep all CRI settings in one file.",
    avoid="Importing a small CRI drop-in on containerd 1.x: it replaces all of the root file's CRI settings.",
    explains=("runtime-not-registered",),
    symptoms=('no runtime for "nvidia" is configured', "failed to find runtime handler nvidia"),
    vague_symptoms=("could not load NVML library",),
    hints=("/etc/containerd/config.d", "/etc/crio/conf.d"),
    fixed="yes",
    check=check,
    parts=("runtime",),
)
