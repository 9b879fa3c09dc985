from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.model.edits import Edit
from gpunode.model.engine import NVIDIA, RUNC_SHIM, Engine, is_nvidia
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import RUNTIMES, Containerd
from gpunode.model.engines.containerd.handlers import SHIMS_OF_1X
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.engines.k3s.statements import COMPUTED
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import HandlerParts
from gpunode.model.toolkit.install import BINARIES
from gpunode.onhost.engines.handler_parts import KEYS, shim_paths
from gpunode.rules.preconditions import require_answers
from gpunode.rules.rule import Fault, NotCheckedError, Rule

Handler = dict[str, str]


def _in_files(engine: Engine) -> dict[str, Handler]:
    """Return what each handler would name after the next start, as far as the files spell it out."""
    tables = []
    if isinstance(engine, Containerd | Embedded):
        tables = [toml.table_at(engine.config.cri, RUNTIMES)]
    elif isinstance(engine, K3sState):
        template = toml.with_values({}, engine.template.values)
        imported = toml.table_at(engine.imports.config.cri, RUNTIMES)
        tables = [toml.table_at(template, engine.template.runtimes_key), imported]
    found: dict[str, Handler] = {}
    for table in tables:
        for name in table:
            written = {key: str(value) for key, value in toml.table_at(table, (name,)).items() if key in KEYS}
            handler = found.setdefault(name, dict.fromkeys(KEYS, ""))
            handler.update((key, value) for key, value in written.items() if COMPUTED not in value)
    return found


def _missing_shim(engine: Engine, parts: HandlerParts, handler: Handler) -> str:
    named = handler["runtime_path"] or handler["runtime_type"]
    if not named or named in SHIMS_OF_1X:
        return ""  # That is runtime-entry-malformed, or the runtime built into containerd 1.
    paths = shim_paths(handler, [*parts.shim_directories, *engine.search_path])
    if any(engine.snapshot.program(path).executable for path in paths):
        return ""
    if named.startswith("/"):
        return f"names the shim {named}, which is not an executable file"
    shim = (
        f"its shim, {paths[0].rpartition('/')[2]}, is not installed" if paths else "that type names no shim"
    )
    return f"has the runtime_type {named}, and {shim}"


def _missing_plugins(engine: Engine, parts: HandlerParts, handler: Handler, is_running: bool) -> list[str]:
    """Describe the handler's unloaded plugins. A proxy plugin added with the handler will load with it."""
    has_proxies = not is_running and any(
        "proxy_plugins" in (file.content or "")
        for path, file in engine.snapshot.files.items()
        if path in engine.config_inputs
    )
    return [
        f"names the {key} {handler[key]}, which containerd has not loaded"
        for key, loaded in parts.plugins.items()
        if handler[key] and loaded and handler[key] not in loaded and not has_proxies
    ]


def _use_runcs_shim(engine: Containerd | Embedded, name: str, is_running: bool) -> list[Edit]:
    return engine.set_shim(name) + (engine.activate({name: ""}) if is_running else [])


def _of_gpu_handler(engine: Engine, parts: HandlerParts, name: str, entry: Handler | None) -> Iterator[Fault]:
    reported = set()
    for handler, is_running in ((parts.handlers.get(name), True), (entry, False)):
        if handler is None:
            continue
        subject = f'The "{name}" runtime of {engine.title}'
        subject = subject if is_running else f'After the next start of {engine.title}, its "{name}" runtime'
        # Whether runc's own shim is there shows in the handlers that run.
        is_runcs = not is_running and (handler["runtime_path"] or handler["runtime_type"]) == RUNC_SHIM
        if not is_runcs and (problem := _missing_shim(engine, parts, handler)) and problem not in reported:
            reported.add(problem)
            remedy = f"Set its runtime_type to {RUNC_SHIM}, with no runtime_path."
            fix = None
            if not engine.locate(engine.handlers.get(name, "")) or not is_nvidia(name):
                remedy = "Install that shim, or correct the runtime's entry."
            elif isinstance(engine, Containerd | Embedded) and entry and not entry["runtime_path"]:
                fix = partial(_use_runcs_shim, engine, name, is_running)
            yield Fault(f"{subject} {problem}.", remedy, fix, on_request=not is_running)
        remedy = f"Enable that plugin or remove the key from the runtime, and then restart {engine.title}."
        for problem in _missing_plugins(engine, parts, handler, is_running):
            if problem not in reported:
                reported.add(problem)
                yield Fault(f"{subject} {problem}.", remedy)


def _of_engine(engine: Engine, parts: HandlerParts) -> Iterator[Fault]:
    assert engine.live
    in_files = _in_files(engine)
    running = {name: handler.binary for name, handler in engine.live.handlers.items()}
    for name, binary in {**running, **engine.handlers}.items():
        is_toolkits = BINARIES[NVIDIA] in binary
        if is_toolkits or is_nvidia(name) or name in (engine.live.default, engine.default_handler):
            yield from _of_gpu_handler(engine, parts, name, in_files.get(name))
        # MicroK8s always declares one by a bare name, whether or not the toolkit is there.
        if is_toolkits and name not in BINARIES and "/" in binary and not engine.locate(binary):
            is_default = name == engine.default_handler
            yield Fault(
                f'The "{name}" runtime of {engine.title} runs {binary}, which is not an executable file.',
                "Install that binary, or remove the runtime.",
                severity=None if is_default else "warning",
                breaks=None if is_default else f'Pods that name the "{name}" runtime do not start.',
            )
    for name, handler in in_files.items():
        path = handler["base_runtime_spec"]
        if path.startswith("/") and (problem := engine.snapshot.spec_error(path)):
            yield Fault(
                f'The "{name}" runtime of {engine.title} has the base_runtime_spec {path}, which {problem}.',
                f"Repair {path} before {engine.title} restarts.",
                breaks=f"After the next start of {engine.title}, CRI does not load and no pod starts.",
            )


def check(host: HostState) -> Iterator[Fault]:
    engines = [engine for engine in host.engines if isinstance(engine, Containerd | Embedded | K3sState)]
    answers = {engine: host.snapshot.handler_parts.get(engine.address) for engine in engines if engine.live}
    for engine, parts in answers.items():
        yield from _of_engine(engine, parts) if parts else ()
    require_answers(engines)
    if silent := [engine.title for engine, parts in answers.items() if parts is None]:
        raise NotCheckedError(
            f"the snapshot does not show which shims and plugins the runtimes of {silent[0]} use"
        )


RULE = Rule(
    id="runtime-part-missing",
    severity="error",
    meaning="A containerd runtime needs a shim, snapshotter, sandboxer or `base_runtime_spec` that is "
    "missing.",
    breaks="Pods that use that runtime do not start. If it is the default, no pod starts.",
    sign="`crictl info` shows what the runtime needs, and `ctr plugins ls` what is loaded.",
    remedy='Set `runtime_type = "io.containerd.runc.v2"` in the "nvidia" runtime. Install each other '
    "missing part, or remove its key.",
    avoid="Linking the missing shim to runc's, which hides the mistake until the next upgrade.",
    symptoms=(
        'runtime "*nvidia*" binary not installed',
        "failed to load base OCI spec from file",
    ),
    vague_symptoms=("failed to resolve runtime path", "snapshotter not loaded", "invalid custom binary path"),
    fixed="a wrong `runtime_type`",
    check=check,
    needs="host",
    explains=("container-without-gpu",),
    parts=("runtime",),
)
