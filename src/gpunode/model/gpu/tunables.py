"""Setting a sysctl now and for every boot, so that no file that is read later takes it back."""

import posixpath
from collections.abc import Callable

from gpunode.model.edits import Edit, NoSafeFixError, SetKernelValue, SetSysctlLine
from gpunode.model.snapshot.kernel import Kernel, Tunable
from gpunode.onhost.system.sysctl import MAIN_FILE, path_of

OWN_FILE = "/etc/sysctl.d/90-gpunode.conf"
HEADING = "# Written by gpunode.\n"


def lasting(
    kernel: Kernel, key: str, tunable: Tunable, value: int, is_good: Callable[[int], bool]
) -> list[Edit]:
    """Return the edits that set a sysctl now and at every boot."""
    # The administrator's line is changed in place: a later line of ours would hide their next change.
    if kernel.is_in_lxc:
        raise NoSafeFixError(
            f"gpunode cannot change the kernel from inside an LXC container. Set {key} = {value} on the LXC "
            "host."
        )
    # systemd reads the main file only through a link among the drop-ins; procps reads it after them all.
    main = [line for line in tunable.set_by if line.path == MAIN_FILE]
    drop_in = [line for line in tunable.set_by if line.path != MAIN_FILE][-1:]
    paths = [] if drop_in else [OWN_FILE]
    for line in drop_in + main:
        if line.value is not None and is_good(line.value):
            continue
        if line.target.startswith("/etc/"):
            paths.append(line.target)
        else:
            # A package's file is not edited, but followed: "_" sorts after ".".
            following = posixpath.basename(line.path).removesuffix(".conf") + "_gpunode.conf"
            paths.append(max(OWN_FILE, f"/etc/sysctl.d/{following}"))
    return [
        *(SetSysctlLine(path, key, value, seed=HEADING) for path in dict.fromkeys(paths)),
        SetKernelValue(path_of(key), str(tunable.value), str(value)),
    ]
