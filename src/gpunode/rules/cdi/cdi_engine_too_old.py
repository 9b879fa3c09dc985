from collections.abc import Iterator

from gpunode.model.engines.podman import Podman
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, NotCheckedError, Rule

ONLY_BY_VARIABLE = "`podman run --device nvidia.com/gpu=…` fails. NVIDIA_VISIBLE_DEVICES still works."


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        if isinstance(engine, Podman) and engine.release is None:
            raise NotCheckedError("the version of Podman is not known")
        if isinstance(engine, Podman) and not engine.knows_cdi:
            hooks = engine.legacy_hooks
            yield Fault(
                f"Podman {engine.release} is too old for CDI, and treats nvidia.com/gpu=all as a file "
                "name"
                + (
                    f". Its containers get GPUs only through {hooks[0]}."
                    if hooks
                    else ". It has no hook for GPUs either."
                ),
                "Upgrade Podman to 4.3 or later. Until then, a container gets GPUs from "
                "`podman --runtime nvidia-container-runtime run --env NVIDIA_VISIBLE_DEVICES=all`.",
            ).rated("warning", ONLY_BY_VARIABLE, when=bool(hooks))


RULE = Rule(
    id="cdi-engine-too-old",
    severity="error",
    meaning="Podman is older than 4.1, and cannot use NVIDIA's CDI devices.",
    breaks="`podman run --device nvidia.com/gpu=…` fails.",
    sign="`podman --version` is below 4.1, and the error treats the device's name as a path.",
    remedy="Upgrade Podman to 4.3 or later. Until then, run with `--runtime nvidia-container-runtime`.",
    avoid="Generating the spec again: this version of Podman never reads it.",
    symptoms=("stat nvidia.com/gpu=*: no such file or directory",),
    check=check,
    parts=("runtime",),
)
