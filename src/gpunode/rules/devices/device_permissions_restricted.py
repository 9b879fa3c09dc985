from collections.abc import Iterator
from functools import partial

from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.kernel import ClosedNode, Kernel
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.rules.driver import nvml_errors
from gpunode.rules.driver.kernel_facts import kernel_of
from gpunode.rules.rule import Fault, Rule
from gpunode.rules.toolkit.helpers import HookUse, hook_uses

USER = ("nvidia-container-cli", "user")
READ_WRITE = 0o6
HOOK_FAILS = "A container that gets its GPUs from the legacy hook does not start."


def _may_open(user: str, node: ClosedNode) -> bool:
    """Return whether `user` may open the node. The hook drops root's capabilities, so only modes count."""
    name, _, group = user.partition(":")
    if name == str(node.uid) or (name == "root" and node.uid == 0):
        return node.mode >> 6 & READ_WRITE == READ_WRITE
    return bool(group) and group in (node.group, str(node.gid)) and node.mode >> 3 & READ_WRITE == READ_WRITE


def _state(host: HostState, node: ClosedNode) -> str:
    assert host.driver
    is_policy = any(made.path == node.path and made.mode == node.mode for made in host.driver.devices.nodes)
    cause = ", as the driver's NVreg_DeviceFile options ask" if is_policy else ""
    return f"{node.path} has mode {node.mode:04o} and group {node.group or node.gid}{cause}."


def _fix(host: HostState, use: HookUse, wanted: str, closed: list[ClosedNode]) -> list[Edit]:
    if USER in host.settings.toolkit_config:
        raise NoSafeFixError(f"gpu_toolkit_config sets {'.'.join(USER)}; change it there.")
    if not all(_may_open(wanted, node) for node in closed):
        raise NoSafeFixError("No one user and group may open all of the nodes; see `ls -l /dev/nvidia*`.")
    return toolkit_settings.set_values(use.toolkit, {USER: wanted})


def _shut_out(host: HostState, kernel: Kernel, use: HookUse) -> Iterator[Fault]:
    chosen = use.toolkit.value(USER)
    is_suse = not {"suse", "opensuse"}.isdisjoint(kernel.distributions)
    user = str(chosen or ("root:video" if is_suse and chosen is None else "nobody"))
    if node := next((closed for closed in kernel.closed_nodes if not _may_open(user, closed)), None):
        wanted = f"root:{node.group}" if node.group else f"0:{node.gid}"
        yield Fault(
            f"{_state(host, node)} The legacy hook opens it as {user}, and {use.why}.",
            f'Set {".".join(USER)} = "{wanted}". Give containers that do not run as root group {node.gid}.',
            partial(_fix, host, use, wanted, kernel.closed_nodes),
            on_request=bool(chosen) or not use.is_certain,
        ).rated("warning", HOOK_FAILS, when=not use.is_certain)


def check(host: HostState) -> Iterator[Fault]:
    for text in nvml_errors.errors_among(host, nvml_errors.NO_PERMISSION):
        yield Fault(
            f"Even root may not use the GPUs. {text}",
            "Look at `ls -lZ /dev/nvidia*`, for denials in the audit log, and for a "
            "device cgroup around this host.",
        )
    kernel = kernel_of(host)
    for use in hook_uses(host) if kernel.closed_nodes else []:
        yield from _shut_out(host, kernel, use)


RULE = Rule(
    id="device-permissions-restricted",
    severity="error",
    meaning="The GPUs' device nodes are closed to the user that must open them.",
    breaks="The toolkit's legacy hook, which runs as nobody, cannot start NVML, so no GPU container starts.",
    sign="`ls -l /dev/nvidiactl` shows `crw-rw----`, and `DeviceFileMode` in "
    "/proc/driver/nvidia/params is not 438.",
    remedy="Set `nvidia-container-cli.user` to `root:` and the nodes' group, and give "
    "that group to containers that do not run as root.",
    avoid="`chmod 666`, which undoes a deliberate policy and does not last, and privileged containers.",
    symptoms=(
        "nvml error: insufficient permissions",
        "Failed to initialize NVML: Insufficient Permissions",
        "NVMLError_NoPermission",
        "could not open the device file /dev/nvidia* (Permission denied)",
    ),
    vague_symptoms=("Insufficient Permissions",),
    hints=("crw-rw---- 1 root video", "vglusers", "NVreg_DeviceFileMode", "*suse"),
    fixed="the toolkit's user, but not the policy",
    check=check,
    needs="driver",
    in_kind_nodes=False,
    explains=("container-without-gpu",),
    parts=("toolkit",),
)
