from collections.abc import Iterator
from functools import partial

from gpunode.model import kind
from gpunode.model.edits import Edit
from gpunode.model.engine import Engine, is_nvidia
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import impact
from gpunode.rules.engines.handlers import refuse_default
from gpunode.rules.rule import Fault, Rule


def _fix(host: HostState, engine: Engine) -> list[Edit]:
    refuse_default(host, engine, is_wanted=False)
    return [*engine.set_default(None), *engine.activate_default(None), *impact.by_plain_default(engine)]


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        is_unwanted = host.settings.default_runtime is False and engine is not kind.engine_of(host)
        if is_unwanted and engine.defaults_to_toolkit:
            name, noun = engine.default_handler, engine.workload_noun
            needed = "runtimeClassName: nvidia" if noun == "pod" else "--gpus or --runtime=nvidia"
            if not is_nvidia(name):
                name = f'"{name}", which runs {engine.handlers.get(name) or "the toolkit"}'
            yield Fault(
                f"The default runtime of {engine.title} is {name}, but gpu_default_runtime is false.",
                f"Make runc the default runtime again. GPU {noun}s then need {needed}.",
                partial(_fix, host, engine),
            )


RULE = Rule(
    id="default-runtime-unwanted",
    severity="warning",
    meaning="nvidia is the default runtime, although `gpu_default_runtime` is false.",
    breaks="A container that sets `NVIDIA_VISIBLE_DEVICES`, as CUDA images do, can get GPUs that it was "
    "not granted.",
    sign="`crictl info` or `docker info` names nvidia as the default runtime.",
    remedy="Give GPU pods and the device plugin `runtimeClassName: nvidia`, then go back to runc.",
    avoid="Changing the default first: GPU pods that name no RuntimeClass lose the driver's files at their "
    "next start.",
    fixed="yes",
    check=check,
    parts=("runtime",),
)
