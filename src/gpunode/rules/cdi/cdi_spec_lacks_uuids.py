from collections.abc import Iterator

from gpunode.model.access.methods_in_use import THROUGH_TOOLKIT, AccessMethods
from gpunode.model.access.toolkit_use import ToolkitUse, uses
from gpunode.model.cdi.readers import CDI_MODE
from gpunode.model.cdi.specs import Cdi
from gpunode.model.cdi.staleness import some
from gpunode.model.cdi_spec import GPU_KIND
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit_keys import MODE
from gpunode.rules.rule import Fault, Rule


def _is_asked_by_uuid(host: HostState, use: ToolkitUse) -> bool:
    of_engines = (AccessMethods(host, engine, host.settings) for engine in use.engines)
    methods = (method for access in of_engines for method in access.in_use)
    return any(method.by in THROUGH_TOOLKIT and method.devices[0].startswith("GPU-") for method in methods)


def check(host: HostState) -> Iterator[Fault]:
    for use in uses(host):
        if use.toolkit.mode != "cdi":
            continue
        kind = use.toolkit.value((*CDI_MODE, "default-kind")) or GPU_KIND
        specs = [spec for spec in Cdi(host).specs if spec.kind == kind]
        names = list(dict.fromkeys(name for spec in specs for name in spec.devices))
        # A missing spec, and one with other GPUs' UUIDs, have rules of their own.
        if not names or any(name.startswith("GPU-") for name in names) or not _is_asked_by_uuid(host, use):
            continue
        remedy = (
            f"Generate the spec again with `nvidia-ctk cdi generate --output={specs[0].path}`, which lists "
            f"the UUIDs unless it is given --device-name-strategy. Or set {'.'.join(MODE)} to auto."
        )
        if use.toolkit.is_operators:
            remedy = (
                f"{toolkit_settings.how_to_set(use.toolkit, {MODE: 'auto'})} Or set cdi.enabled=true "
                "there, so that the device plugin asks by the names in a spec of its own."
            )
        yield Fault(
            f"The toolkit is in cdi mode, so it looks for a GPU that is asked for by UUID among the {kind} "
            f"devices. {specs[0].path} has only: {some(names)}.",
            remedy,
        )


RULE = Rule(
    id="cdi-spec-lacks-uuids",
    severity="error",
    meaning="The toolkit is in `cdi` mode, and its spec lacks the UUIDs by which a device plugin asks.",
    breaks="Every pod that is granted a GPU fails to start. A container that asks for `all` still works.",
    sign="`nvidia-ctk cdi list` shows no name with a UUID under the toolkit's `default-kind`.",
    remedy="Set the toolkit's `mode` to `auto`, or generate the spec with UUIDs. Under the GPU Operator, "
    "`cdi.enabled=true` makes the device plugin ask by CDI name instead.",
    avoid="Setting `NVIDIA_VISIBLE_DEVICES=all` in the pod: it then gets GPUs that were granted to others.",
    symptoms=("unresolvable CDI devices management.nvidia.com/gpu=GPU-",),
    needs="host",
    explains=("container-without-gpu",),
    check=check,
)
