from collections.abc import Iterator
from functools import partial

from gpunode.model.cdi.specs import Cdi
from gpunode.model.edits import Edit, NoSafeFixError, SetText
from gpunode.model.engines.podman import CRIO_PROGRAMS, Podman
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule

DISARMS_HOOK = "NVIDIA_VISIBLE_DEVICES=void"
IF_DISARMED = "A container that requests no CDI device can still get GPUs if its image sets that variable."


def _fix(host: HostState, hooks: list[str]) -> list[Edit]:
    if any(host.snapshot.program(path).executable for path in CRIO_PROGRAMS):
        raise NoSafeFixError(
            f"gpunode does not remove {' and '.join(hooks)}, because CRI-O reads the same directory, and "
            "its pods may get their GPUs from that hook. Remove the file by hand once no pod needs it."
        )
    return [SetText(path, None) for path in hooks]


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        if isinstance(engine, Podman) and engine.knows_cdi and (hooks := engine.legacy_hooks):
            cdi = Cdi(host)
            is_disarmed = all(DISARMS_HOOK in spec.env for spec in cdi.specs if cdi.is_needed(spec))
            yield Fault(
                f"{' and '.join(hooks)} gives GPUs to any container that sets NVIDIA_VISIBLE_DEVICES"
                + (
                    "."
                    if is_disarmed
                    else ", in addition to the GPUs that the container gets from the CDI spec."
                ),
                f"Remove {' and '.join(hooks)}. Every GPU container must then request its GPUs with "
                "`--device nvidia.com/gpu=…`.",
                partial(_fix, host, hooks),
                on_request=True,  # Containers that ask by that variable alone would lose their GPUs.
            ).rated("advice", IF_DISARMED, when=is_disarmed)


RULE = Rule(
    id="cdi-legacy-hook-conflict",
    severity="warning",
    meaning="Podman has the old `oci-nvidia-hook.json`, which gives containers GPUs without going through "
    "CDI.",
    breaks="A container can get GPUs that it did not request, or fail when the hook and the CDI spec "
    "conflict.",
    sign="`ls /usr/share/containers/oci/hooks.d /etc/containers/oci/hooks.d` shows `oci-nvidia-hook.json`.",
    remedy="Make every GPU container use `--device nvidia.com/gpu=…`, and then remove the hook file.",
    avoid="Removing the file on a host that also runs CRI-O, whose pods may get their GPUs from that hook.",
    symptoms=(
        "error executing hook `*nvidia-container-runtime-hook`",
        "error executing hook `*nvidia-container-toolkit`",
    ),
    hints=("oci-nvidia-hook.json",),
    fixed="on request",
    check=check,
    parts=("runtime",),
)
