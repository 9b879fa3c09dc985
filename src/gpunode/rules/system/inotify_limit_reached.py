from collections.abc import Iterator
from functools import partial

from gpunode.model.gpu import tunables
from gpunode.model.host_state import HostState
from gpunode.model.kubernetes import has_kubelet
from gpunode.model.snapshot.kernel import Tunable
from gpunode.model.snapshot.reads import Reads
from gpunode.onhost.system.sysctl import INSTANCES, WATCHES
from gpunode.rules.driver.kernel_facts import kernel_of
from gpunode.rules.rule import Fault, NotCheckedError, Rule

NEARLY = 0.9
# What the limits are raised to, at least. A watch pins about a kilobyte of the kernel's memory.
AMPLE = {INSTANCES: 1024, WATCHES: 524288}
# Past these, it is a leak, and more room would only let it eat the node's memory.
CEILINGS = {INSTANCES: 16384, WATCHES: 2097152}
AT_THE_LIMIT = "Once the limit is reached, a program that watches files fails as it starts."


def _fault(host: HostState, key: str, limit: Tunable, by_program: dict[str, int]) -> Fault:
    used, (program, most) = sum(by_program.values()), max(by_program.items(), key=lambda pair: pair[1])
    # Never below what a file already asks for.
    in_files = (entry.value or entry.meant or 0 for entry in limit.set_by[-2:])
    value = max(AMPLE[key], 2 * limit.value, *in_files)
    is_leak = 2 * limit.value > CEILINGS[key]
    by_others = (entry for entry in limit.set_by if not entry.target.endswith("gpunode.conf"))
    is_chosen = any(entry.target.startswith("/etc/") and entry.value == limit.value for entry in by_others)
    is_error = used >= limit.value and has_kubelet(host.snapshot)
    remedy = f"Raise {key} to {value}, now and in /etc/sysctl.d. Then restart any pods that have failed."
    return Fault(
        f"root uses {used} inotify {key.rpartition('_')[2]}, and the limit {key} is {limit.value}. "
        f"{program} holds {most} of them.",
        f"So many suggest a leak, so look at {program} first. {remedy}" if is_leak else remedy,
        partial(tunables.lasting, kernel_of(host), key, limit, value, lambda written: written >= value),
        on_request=is_leak or (is_chosen and used < limit.value),
    ).rated("warning", AT_THE_LIMIT, when=not is_error)


def check(host: HostState) -> Iterator[Fault]:
    """Check root's use alone: limits are per user, and the kubelet, plugin and validator run as root."""
    kernel = kernel_of(host)
    if not kernel.tunables.keys() >= {INSTANCES, WATCHES}:
        raise NotCheckedError("the limits in /proc/sys/fs/inotify cannot be read")
    for root in (user for user in kernel.inotify.users if user.uid == 0):
        for key, by_program in ((INSTANCES, root.instances), (WATCHES, root.watches)):
            if sum(by_program.values()) >= NEARLY * kernel.tunables[key].value:
                yield _fault(host, key, kernel.tunables[key], by_program)
    if not kernel.inotify.is_whole:
        raise NotCheckedError("this host has too many open files to count them all")


RULE = Rule(
    id="inotify-limit-reached",
    severity="error",
    meaning="root has reached, or nearly reached, its limit of inotify instances or watches.",
    breaks="The device plugin and the Operator's validator exit as they start, so the node offers no GPU.",
    sign="`find /proc/*/fd -user root -lname anon_inode:inotify | wc -l` is close to "
    "`sysctl fs.inotify.max_user_instances`.",
    remedy="Raise the limit, now and in /etc/sysctl.d.",
    avoid="Raising `ulimit -n`, which is a different limit, and pasting a value that is lower than the "
    "current limit.",
    symptoms=("failed to create FS watcher*too many open files",),
    vague_symptoms=(
        "failed to create fsnotify watcher",
        "inotify_add_watch *: no space left on device",
        "inotify_init: too many open files",
    ),
    hints=("max_user_instances",),
    fixed="yes; on request for a leak, or where a limit that someone set is not reached yet",
    check=check,
    needs="host",
    in_kind_nodes=False,
    parts=("runtime",),
    reads=Reads(paths=(("file", tunables.OWN_FILE),)),
)
