import posixpath
from collections.abc import Iterator
from functools import partial

from gpunode.errors import FileError
from gpunode.model.edits import Edit, NoSafeFixError, Notice, SetText
from gpunode.model.engine import NVIDIA, SYSTEM_DIRECTORIES, Engine, is_nvidia
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import Program
from gpunode.model.toolkit.install import BINARIES, OTHER_DIRECTORIES, Toolkit
from gpunode.model.toolkit_keys import MODE
from gpunode.rules.preconditions import require_operator_traces
from gpunode.rules.rule import Fault, Rule


def packaged_toolkit(engine: Engine) -> Toolkit | None:
    directories = [*engine.search_path, *SYSTEM_DIRECTORIES, *OTHER_DIRECTORIES]
    paths = (f"{directory}/{BINARIES[NVIDIA]}" for directory in directories)
    found = (Toolkit(engine.snapshot, path, {}) for path in paths if engine.snapshot.program(path).executable)
    return next((toolkit for toolkit in found if not toolkit.is_operators), None)


def _without(engine: Engine, binaries: set[str]) -> Engine:
    programs = {**engine.snapshot.programs, **dict.fromkeys(binaries, Program(executable=False))}
    host = HostState(engine.snapshot.model_copy(update={"programs": programs}), engine.settings)
    return next(new for new in host.engines if (new.name, new.unit_name) == (engine.name, engine.unit_name))


def _refuse_while_used(host: HostState, engine: Engine, binaries: list[str]) -> None:
    users = {pod for binary in binaries for pod in host.operator.traces.binary_users.get(binary, [])}
    if users:
        hint = " Set gpu_default_runtime=false before you stop them, or every new pod will use it too."
        raise NoSafeFixError(
            f"{engine.title} keeps using {' and '.join(binaries)} until it is removed. gpunode does not "
            f"remove it, because these pods need it to stop cleanly: {', '.join(sorted(users))}. Stop those "
            "pods, and run again." + (hint if is_nvidia(engine.default_handler) else "")
        )


def move_to_packaged(host: HostState, engine: Engine) -> list[Edit]:
    """Return the edits that point the engine at the packaged toolkit.

    The Operator's directory stays. Only a wrapper that the engine finds by itself, as k3s does, has to go.
    """
    packaged = packaged_toolkit(engine)
    if packaged is None:
        raise NoSafeFixError(
            "This host has no other toolkit for the engine to use. Install the nvidia-container-toolkit "
            "package first."
        )
    try:
        _ = packaged.config
    except FileError as problem:
        raise NoSafeFixError(
            "The packaged toolkit would fail every container, because its config is invalid or unreadable "
            f"({str(problem).rstrip('.')}). Correct that file first."
        ) from None
    left = {name: toolkit.binary for name, toolkit in host.operator.handlers_on_its_binaries(engine).items()}
    directories = {posixpath.dirname(binary) for binary in left.values()}
    wrappers = {f"{directory}/{name}" for directory in directories for name in BINARIES.values()}
    finds_them = _without(engine, wrappers).handlers != engine.handlers
    removed = sorted(path for path in wrappers if finds_them and engine.snapshot.program(path).executable)
    _refuse_while_used(host, engine, removed)

    after = _without(engine, set(removed))
    written = {
        name: (packaged.binary_for(name) if name in BINARIES else None) or packaged.binary
        for name, binary in left.items()
        if after.handlers.get(name) == binary or (name == NVIDIA and name not in after.handlers)
    }
    expected = {name: binary for name in left if (binary := written.get(name) or after.handlers.get(name))}
    lost = [
        Notice(
            f'{engine.name} loses its "{name}" runtime, because the packaged toolkit has no binary for it.'
        )
        for name in left
        if name not in expected
    ]
    edits = after.set_handlers(written) if written else []
    return [*(SetText(path, None) for path in removed), *edits, *after.activate(expected), *lost]


def _what_it_lacks(host: HostState, toolkit: Toolkit) -> str:
    root = toolkit.driver_root
    if root and host.driver and not host.driver.library.startswith(root + "/"):
        return f" That toolkit looks for the driver in {root}, where there is none."
    if toolkit.value(MODE) == "cdi" and not host.operator.has_management_spec:
        return " That toolkit needs a CDI spec that only the Operator writes."
    return ""


def check(host: HostState) -> Iterator[Fault]:
    require_operator_traces(host)
    for engine in host.engines if host.operator.in_state("left over") else []:
        if left := host.operator.handlers_on_its_binaries(engine):
            toolkit, packaged = next(iter(left.values())), packaged_toolkit(engine)
            lack = _what_it_lacks(host, toolkit)
            yield Fault(
                f"{engine.title} still uses the GPU Operator's toolkit in {toolkit.directory} (for "
                f"{' and '.join(sorted(left))}), but the Operator has no pod on this host.{lack}",
                f"If the Operator was removed permanently, point {engine.title} at "
                f"{packaged.binary if packaged else 'the packaged toolkit'}. Keep {toolkit.directory} until "
                "every pod that was started with it has ended.",
                partial(move_to_packaged, host, engine),
                on_request=True,
                breaks="Nothing fails now, but that toolkit gets no more upgrades.",
            ).rated("error", "GPU pods that use this toolkit fail to start.", when=bool(lack))


RULE = Rule(
    id="operator-leftovers",
    severity="warning",
    meaning="The GPU Operator is gone, but an engine still uses the toolkit that it installed.",
    breaks="The toolkit gets no more upgrades, and GPU pods fail if it needs the Operator's driver or CDI "
    "spec.",
    sign="`crictl info` names `/usr/local/nvidia/toolkit`, and `kubectl get pods -A` has no toolkit pod on "
    "this Node.",
    remedy="Point the engine at the packaged toolkit, "
    "and move the directory aside once no container uses it.",
    avoid="Deleting `/usr/local/nvidia` under running containers: they need it to stop.",
    symptoms=(
        "fork/exec /usr/local/nvidia/toolkit/*: no such file or directory",
        "nvidia-container-cli.real: initialization error: change root failed",
    ),
    vague_symptoms=("nvidia-container-cli.real:", "nvidia-container-cli.real: initialization error"),
    hints=("/usr/local/nvidia/toolkit", "helm uninstall"),
    fixed="on request",
    check=check,
    needs="host",
    parts=("runtime",),
)
