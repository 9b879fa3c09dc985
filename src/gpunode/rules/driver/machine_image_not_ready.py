from collections.abc import Iterator

from gpunode.model.edits import Edit, SetBlock
from gpunode.model.host_state import HostState
from gpunode.model.platform import LINUX
from gpunode.rules.driver import module_loading
from gpunode.rules.driver.module_loading import BOOT_FILE, BOTH_MODULES
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    if not (host.builds_image and host.driver) or module_loading.driver_container(host):
        return
    if not host.driver.library:
        yield Fault("This builder has no NVIDIA driver.", "Run `gpunode bootstrap` with the same settings.")
        return
    edits: list[Edit] = module_loading.device_units(host)
    if BOTH_MODULES not in (host.snapshot.text(BOOT_FILE) or ""):
        edits.insert(0, SetBlock(BOOT_FILE, BOTH_MODULES))
    if edits:
        yield Fault(
            "Nothing in this builder's image loads nvidia-uvm and creates the device nodes at boot.",
            "Load the modules at boot, and create the nodes before the container engine starts.",
            lambda: edits,
        )


RULE = Rule(
    id="machine-image-not-ready",
    severity="error",
    meaning="`gpu_image_gpus` makes this host the builder of a machine image, and that image lacks the "
    "driver or what starts it at boot.",
    breaks="On a machine that boots the image, the first containers may find no GPU or no CUDA.",
    sign="`systemctl is-enabled gpunode-devices` fails on the builder.",
    remedy="Bootstrap the builder.",
    fixed="if the driver is installed",
    check=check,
    needs="host",
    needs_gpu=False,
    platforms=LINUX,
    in_kind_nodes=False,
    parts=("devices",),
    reads=module_loading.READS,
)
