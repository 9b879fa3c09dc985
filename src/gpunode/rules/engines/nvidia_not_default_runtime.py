from collections.abc import Iterator
from functools import partial

from gpunode.errors import BadFileError
from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.engine import NVIDIA, Engine
from gpunode.model.host_state import HostState
from gpunode.rules.containers import failures
from gpunode.rules.engines.handlers import missing_handlers, refuse_default, refuse_new_handler
from gpunode.rules.rule import Fault, Rule

PLUGIN_CONTAINER = "nvidia-device-plugin-ctr"  # In NVIDIA's chart and in its static manifest.


def fix(host: HostState, engine: Engine) -> list[Edit]:
    """Return the edits that make nvidia the default. Raise NoSafeFixError if containers could then fail."""
    toolkit = host.toolkit_of(engine)
    if toolkit is None:
        raise NoSafeFixError(
            "With nvidia as the default runtime, every container needs the NVIDIA Container Toolkit, which "
            "is not installed. Install the toolkit first."
        )
    refuse_default(host, engine, is_wanted=True)
    if host.nvml_hangs:
        raise NoSafeFixError(
            "NVML hangs, so gpunode cannot check that containers would still start with nvidia as the "
            "default runtime. Fix the driver first, and then run `gpunode apply`."
        )
    try:
        _ = toolkit.config
    except BadFileError:
        raise NoSafeFixError(
            f"{toolkit.config_path} is invalid, so every container would fail with nvidia as the default "
            "runtime. Fix that file first."
        ) from None
    missing = missing_handlers(host, engine)
    if host.snapshot.live and not engine.locate(engine.handlers.get(NVIDIA, "")):
        missing[NVIDIA] = toolkit.binary  # Even under gpu_only: a broken default would fail every pod.
    if missing:
        refuse_new_handler(host, engine)
    edits = engine.set_handlers(missing) if missing else []
    return [*edits, *engine.set_default(NVIDIA), *engine.activate_default(NVIDIA)]


def _plugins_under_runc(host: HostState, engine: Engine) -> list[str]:
    if NVIDIA not in engine.handlers or engine.defaults_to_toolkit or host.operator.installer:
        return []
    plugins = (workload for workload in engine.workloads if workload.name.endswith(f"/{PLUGIN_CONTAINER}"))
    return [plugin.name for plugin in plugins if "envvar" in plugin.asks_by and not plugin.toolkit]


def _unnamed(engine: Engine) -> str:
    return "name no RuntimeClass" if engine.workload_noun == "pod" else "use neither --runtime nor --gpus"


def _await_setting() -> list[Edit]:
    raise NoSafeFixError(
        "gpunode changes the default runtime only on request. To make nvidia the default, set "
        "gpu_default_runtime=true."
    )


def _of_failed_pods(host: HostState, engine: Engine, failed: list[failures.Failing]) -> Fault:
    assert engine.live
    is_undecided = host.settings.default_runtime is None
    noun = engine.workload_noun
    step = (
        "Give the pod `runtimeClassName: nvidia`"
        if noun == "pod"
        else "Run the container with `--runtime=nvidia`"
    )
    step = "Set gpu_default_runtime=true and run `gpunode apply`" if is_undecided else step
    is_gone = all(failing.failure.handler is None for failing in failed)
    doubt = (
        f" The {noun} is gone, so gpunode cannot tell whether it asked for a runtime or a GPU."
        if is_gone
        else ""
    )
    return Fault(
        f"{failures.names(failed)} failed for lack of the driver's files. {noun.capitalize()}s that "
        f"{_unnamed(engine)} run under {engine.live.default}, the default runtime of {engine.title}, which "
        "does not add those files." + doubt,
        f"{step}. Then recreate the {noun}. {failures.ENDS}",
        _await_setting if is_undecided else None,
        breaks=f"GPU {noun}s that {_unnamed(engine)} have no nvidia-smi, NVML or libcuda.",
    )


def check(host: HostState) -> Iterator[Fault]:
    under_runc = [failing for failing in failures.current(host) if failures.ran_under_runc(host, failing)]
    for engine in host.engines:
        if host.settings.default_runtime and engine.wanted_handlers and not engine.defaults_to_toolkit:
            noun = engine.workload_noun
            users = "the GPU pods and the device plugin pod" if noun == "pod" else "the GPU containers"
            yield Fault(
                f"The default runtime of {engine.title} is {engine.default_handler}, but "
                "gpu_default_runtime=true asks for nvidia.",
                f"Make nvidia the default runtime. Afterwards, you must recreate {users}.",
                partial(fix, host, engine),
                breaks=None
                if noun == "pod"
                else f"Containers that {_unnamed(engine)} have no nvidia-smi or libcuda.",
            )
        elif failed := [failing for failing in under_runc if failing.engine is engine]:
            if not host.settings.default_runtime:  # Otherwise it is runtime-restart-pending.
                yield _of_failed_pods(host, engine, failed)
        elif plugins := _plugins_under_runc(host, engine):
            yield Fault(
                f"The device plugin {plugins[0]} runs without the toolkit. Its pod names no RuntimeClass, "
                f"and the default runtime of {engine.title} is {engine.default_handler}.",
                "If the Node offers no nvidia.com/gpu, "
                "give the plugin and the GPU pods runtimeClassName: nvidia"
                + (", or set gpu_default_runtime=true." if host.settings.default_runtime is None else "."),
                severity="warning",  # A plugin that mounts the driver's root finds NVML by itself.
                breaks="Unless the plugin mounts the driver's root, it cannot load NVML and the Node "
                "offers no GPU.",
            )


RULE = Rule(
    id="nvidia-not-default-runtime",
    severity="error",
    meaning="The default runtime is not nvidia, so containers that name no runtime get none of the "
    "driver's files.",
    breaks="GPU pods that name no RuntimeClass have no nvidia-smi or libcuda. If the device plugin is one of "
    "them, the Node offers no `nvidia.com/gpu`.",
    sign="`crictl info` lists nvidia but defaults to runc, and `crictl pods` shows `(default)` for the "
    "pod. On the host, `nvidia-smi` passes.",
    remedy="Give the plugin and the GPU pods `runtimeClassName: nvidia`, or set `gpu_default_runtime=true`. "
    "Then recreate the plugin's pod.",
    avoid='Treating a working `ctr run --gpus` as proof: it does not use the "nvidia" runtime. Editing the '
    "`config.toml` that k3s rewrites at each start.",
    symptoms=(
        '"nvidia-smi": executable file not found in $PATH',
        "could not load NVML library",
        "Failed to initialize NVML: could not load NVML library",
        "Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND",
        "could not load NVML library: libnvidia-ml.so.1: cannot open shared object file",
        "Incompatible strategy detected auto",
        "Detected non-NVML platform",
        "CUDA driver version is insufficient for CUDA runtime version",
        "nvidia-smi: command not found",
        "executable file `nvidia-smi` not found in $PATH",
        "Incompatible platform detected",
        "invalid device discovery strategy",
    ),
    vague_symptoms=(
        "If this is a GPU node, did you configure the NVIDIA Container Toolkit",
        "did you set the docker default runtime to `nvidia`",
        "Insufficient nvidia.com/gpu",
        "No devices found. Waiting indefinitely",
        "Found no NVIDIA driver on your system",
        "libcuda.so.1: cannot open shared object file",
    ),
    hints=("Default Runtime: runc", "k8s-device-plugin", 'default_runtime_name = "runc"'),
    fixed="with `gpu_default_runtime=true`",
    check=check,
    parts=("runtime",),
)
