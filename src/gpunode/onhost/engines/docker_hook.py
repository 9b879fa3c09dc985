"""Finds whether NVIDIA's hook was installed after dockerd started, which is when dockerd looks for it."""

import contextlib
import os
import re
import shutil
import time
from typing import Any, Dict, Optional

from ..system import processes, service_logs
from ..system.commands import SYSTEM_PATH

HOOK = "nvidia-container-runtime-hook"
_DPKG = r"(?m)^(\S+ \S+) (install|upgrade) nvidia-container-toolkit:"
_DNF = r"(?m)^(\S+) \w+ (Install|Upgrade|Downgrade|Reinstall)(?:ed)?: nvidia-container-toolkit-\d"
PACKAGE_LOGS = (("/var/log/dpkg.log.1", _DPKG), ("/var/log/dpkg.log", _DPKG), ("/var/log/dnf.rpm.log", _DNF))
LOG_BYTES = 1 << 20


def late_hook(pid: int) -> Optional[Dict[str, Any]]:
    """Describe the hook on that dockerd's PATH if it is newer than the process. Otherwise return None."""
    path = shutil.which(HOOK, path=processes.environment_of(pid).get("PATH") or SYSTEM_PATH)
    since_boot = int(processes.stat_of(pid)[19]) / os.sysconf("SC_CLK_TCK")
    started = time.time() - time.clock_gettime(processes.CLOCK_BOOTTIME) + since_boot
    if path is None or max(os.lstat(path).st_ctime, os.stat(path).st_ctime) <= started + 0.02:
        return None
    return {"path": path, "by": _first_package_action(started)}


def _first_package_action(since: float) -> str:
    """Return the toolkit's first logged `install` or `upgrade` since then, or "" if there is none."""
    for path, pattern in PACKAGE_LOGS:
        with contextlib.suppress(OSError, ValueError):
            for moment, action in re.findall(pattern, service_logs.tail(path, LOG_BYTES)[0]):
                if _seconds(moment) >= int(since):
                    return "install" if action.lower() == "install" else "upgrade"
    return ""


def _seconds(moment: str) -> float:
    """Parse a package log's time. dpkg writes the local time, and dnf adds a zone such as +0100."""
    zoned = service_logs.parse_time(re.sub(r"([+-]\d\d)(\d\d)$", r"\1:\2", moment))
    year, month, day, hour, minute, second = map(int, re.findall(r"\d+", moment)[:6])
    return zoned or time.mktime((year, month, day, hour, minute, second, 0, 0, -1))
