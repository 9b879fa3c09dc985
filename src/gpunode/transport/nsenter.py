"""The way from a privileged pod with `hostPID` onto its host."""

from gpunode.onhost.system.commands import SYSTEM_PATH

# Put before a command. Under `chroot /proc/1/root` the mount table would be empty, and the pod's own
# variables would reach the host's programs. The options are those that busybox's nsenter has too.
ENTER_HOST = (
    *("nsenter", "-t", "1", "-m", "-u", "-i", "-n", "-p", "--"),
    *("/usr/bin/env", "-i", f"PATH={SYSTEM_PATH}", "HOME=/root"),
)
