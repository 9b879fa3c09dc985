"""A reboot, proved by a new boot id."""

import contextlib
import time

from gpunode.errors import HostError
from gpunode.transport.base import ANSWER_SECONDS, Transport
from gpunode.transport.script import Result, must_succeed

BOOT_ID = "/proc/sys/kernel/random/boot_id"
REBOOT = "(sleep 1 && reboot) </dev/null >/dev/null 2>&1 &"  # So that the answer can leave first.
POLL_SECONDS = 1.0
SETTLE_SECONDS = 180
# sshd answers before the driver's and the engine's services are up.
SETTLE = f"""
for _ in $(seq {SETTLE_SECONDS}); do
    case $(systemctl is-system-running) in initializing|starting) sleep 1;; *) break;; esac
done
"""


def reboot(transport: Transport, fence: str, seconds: int) -> None:
    """Reboot the host, and wait up to `seconds` for it to answer with a new boot id."""
    before = transport.run_script(f"{fence}cat {BOOT_ID}")
    must_succeed(before)
    started = Result(0, "")
    with contextlib.suppress(HostError):  # The connection may end before the answer comes.
        started = transport.run_script(fence + REBOOT, ANSWER_SECONDS)
    must_succeed(started)
    _wait_for_new_boot(transport, before.output, seconds)


def _wait_for_new_boot(transport: Transport, old_id: str, seconds: int) -> None:
    deadline = time.monotonic() + seconds
    is_connected = True
    while True:
        time.sleep(POLL_SECONDS)
        try:
            if not is_connected:
                transport.reconnect()
            is_connected = True
            now = transport.run_script(f"cat {BOOT_ID}", ANSWER_SECONDS)
            if not now.status and now.output != old_id:
                transport.run_script(SETTLE, SETTLE_SECONDS * 2)
                return
            problem = "it still answers with the same boot id, so it has not rebooted"
        except HostError as error:
            problem, is_connected = str(error), False
        if time.monotonic() >= deadline:
            raise HostError(
                f"the host did not come back from its reboot in {seconds} s (gpu_reboot_timeout): {problem}"
            )
