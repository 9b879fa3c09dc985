"""The options that NVIDIA and the clouds give the driver on some machines."""

from gpunode.plan.bootstrap.actions import Action
from gpunode.plan.bootstrap.driver import cards
from gpunode.plan.bootstrap.driver.choice import Choice
from gpunode.plan.bootstrap.driver.present import recorded
from gpunode.plan.bootstrap.files import own_file
from gpunode.rules.driver.cards.gpu_memory_mode_wrong import can_driver_manage_memory

FILE = "/etc/modprobe.d/gpunode-driver-options.conf"
COHERENT_MODE, GSP = "NVreg_CoherentGPUMemoryMode", "NVreg_EnableGpuFirmware"
_REASONS = {
    COHERENT_MODE: "The driver manages the GPUs' memory, so that Kubernetes does not count it as the Node's",
    GSP: "The GPUs' GSP firmware is turned off, as AWS does on these cards because of a fault in it",
}


def wanted(choice: Choice) -> dict[str, str]:
    """Return the options to set, less the user's own. A driver that stays installed gains none."""
    host, base = choice.host, choice.host.snapshot.system
    fitting = {}
    if cards.are_coherent(base) and can_driver_manage_memory(host, choice.branch):
        fitting[COHERENT_MODE] = "driver"
    if base.cloud == "aws" and cards.does_cloud_choose_proprietary(base) and choice.modules == "proprietary":
        fitting[GSP] = "0"
    record = recorded(host)
    is_new = (record.get("version"), record.get("modules")) != (choice.release, choice.modules)
    theirs = {name for path, names in base.module_options.items() if path != FILE for name in names}
    allowed = set(fitting if is_new else base.module_options.get(FILE, ())) - theirs
    return {name: value for name, value in fitting.items() if name in allowed}


def files(choice: Choice) -> list[Action]:
    """Write the options. That precedes the install, since a package's service may load the driver."""
    options = wanted(choice)
    if not options and choice.host.snapshot.is_absent(FILE):
        return []
    module = choice.fill(choice.recipe.module)
    return own_file(choice.host, FILE, "modprobe-options.conf", module=module, options=options)


def notices(choice: Choice) -> list[str]:
    return [
        f"{_REASONS[name]}. To choose otherwise, set {name} in a file of your own in /etc/modprobe.d."
        for name in wanted(choice)
    ]
