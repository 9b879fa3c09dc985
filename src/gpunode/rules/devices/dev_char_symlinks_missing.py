from collections.abc import Iterator
from functools import partial

from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, NotCheckedError, Rule


def check(host: HostState) -> Iterator[Fault]:
    devices = host.devices
    if not devices or not (steps := devices.char_steps):
        return
    if host.char_links.unknown:
        raise NotCheckedError(host.char_links.unknown)
    if host.char_links.reason:
        names = ", ".join(step.path.removeprefix("/dev/char/") for step in steps)
        yield Fault(
            f"/dev/char has missing or stale links for {names}. {host.char_links.reason}.",
            "Make the links, now and whenever the driver loads.",
            # The links lead to nodes in /dev, which no other rule makes where the Operator serves them.
            partial(devices.make, devices.steps if host.operator.serves_devices else steps),
        )


RULE = Rule(
    id="dev-char-symlinks-missing",
    severity="warning",
    meaning="The GPUs have no links in `/dev/char`, and this host needs them: it uses the systemd cgroup "
    "driver with runc 1.1.3 to 1.1.6, or with systemd before 240.",
    breaks="Running containers lose their GPUs at the next `systemctl daemon-reload`.",
    sign="`ls -l /dev/char | grep nvidia` lacks a node that `ls /dev/nvidia*` shows, or a link dangles.",
    remedy="Make the device nodes and then their links, now and after each boot. Restart the containers that "
    "began without them.",
    avoid="Turning link creation off in the Operator's validator with nothing in its place, or a "
    "udev rule that fires before nvidia-uvm is loaded: both leave links missing.",
    symptoms=(
        "Failed to initialize NVML: Unknown Error",
        "Failed to create symlinks under /dev/char",
        "failed to determine major: invalid device node",
        "error creating symlink creator",
    ),
    hints=("create-dev-char-symlinks",),
    needs="driver",
    fixed="yes",
    check=check,
    parts=("devices",),
)
