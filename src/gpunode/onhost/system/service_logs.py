"""The recent lines of an engine's or a kubelet's log, wherever that process writes it."""

import contextlib
import datetime
import json
import os
import re
import stat
import time
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from . import processes
from .commands import run

MAX_LINES = 3000
MAX_BYTES = 1 << 20
SECONDS = 5
# A kubelet tries a failed container again within five minutes, so a part this long misses none for good.
ENOUGH_SECONDS = 330
# k3s and RKE2 copy their children's output from a pipe into these.
COLLECTED = ("/containerd.log", "/kubelet.log")

_PAIR = re.compile(r'([\w.]+)=("(?:[^"\\]|\\.)*"|\S*)')
_KLOG = re.compile(r'[IWEF](\d\d)(\d\d) (\d\d):(\d\d):(\d\d\.\d+) +\d+ \S+\] (?=")')
_RFC_3339 = re.compile(r"(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d(?:\.\d+)?)(?:Z|([+-])(\d\d):(\d\d))")
_JOURNAL_LINE = re.compile(r"(?m)^(\d+\.\d+) \S+ \S+ (.*)$")


class Log(NamedTuple):
    place: str  # A file, or the command that shows it.
    lines: List[Tuple[Optional[float], str]]  # Oldest first. The time is the journal's, and a file has none.
    gap: str = ""  # Why some recent lines are missing.


def sources(pid: int) -> List[str]:
    """Return the files that hold the process's log, and the service whose journal does."""
    target, unit = processes.read_link(pid, "fd/2"), processes.unit_of(pid, ".service")
    if target.startswith("/"):
        return [target] if os.path.isfile(target) else []
    files: List[str] = []
    if target.startswith("pipe:"):
        with contextlib.suppress(OSError, IndexError):
            parent = processes.parent_of(pid)
            held = (processes.read_link(parent, "fd/" + name) for name in os.listdir(f"/proc/{parent}/fd"))
            files = sorted({path for path in held if path.endswith(COLLECTED)})
    return [*files, unit] if unit else files


def read(source: str, since: float) -> Log:
    """Return the newest lines of a file or of a service's journal, up to a fixed size."""
    return _of_file(source, since) if source.startswith("/") else _of_journal(source, since)


def _of_journal(unit: str, since: float) -> Log:
    place = f"`journalctl -u {unit}`"
    options = ["--all", "--reverse", "--output=short-unix", f"--lines={MAX_LINES}"]
    done = run(["journalctl", *options, f"--since=@{since:.0f}", "_SYSTEMD_UNIT=" + unit], SECONDS)
    if done.status != 0 or "No journal files" in done.errors:
        return Log(place, [], f"the journal of {unit} cannot be read ({done.stderr_tail()})")
    lines = [(float(when), text) for when, text in reversed(_JOURNAL_LINE.findall(done.output))]
    gap = _shortfall("the journal of " + unit, lines[0][0]) if len(lines) >= MAX_LINES else ""
    return Log(place, list(lines), gap)


def _of_file(path: str, since: float) -> Log:
    try:
        if os.path.getmtime(path) < since:
            return Log(path, [])
        text, is_cut = tail(path, MAX_BYTES)
    except OSError as error:
        return Log(path, [], f"{path} cannot be read ({error.strerror or error})")
    lines = text.split("\n")
    oldest = next(filter(None, (time_of(fields(line)) for line in lines[:100])), None) if is_cut else None
    return Log(path, [(None, line) for line in lines], _shortfall(path, oldest) if oldest else "")


def _shortfall(name: str, oldest: float) -> str:
    if time.time() - oldest >= ENOUGH_SECONDS:
        return ""
    return f"{name} grows so fast that less than its last six minutes was read"


def tail(path: str, size: int) -> Tuple[str, bool]:
    """Return the whole lines within a plain file's last `size` bytes, and whether it has more."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a plain file")
        file.seek(max(status.st_size - size, 0))
        text = file.read(size).decode("utf-8", "replace")
    return (text.partition("\n")[2], True) if status.st_size > size else (text, False)


def fields(line: str) -> Dict[str, Any]:
    """Parse a line of logrus or klog, in text or in JSON. The message is under `msg`."""
    found: Dict[str, Any] = {}
    klog = _KLOG.match(line)
    if line.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            found = json.loads(line)
    elif klog or line.startswith("time="):
        pairs = _PAIR.findall("msg=" + line[klog.end() :] if klog else line)
        found = {key: unquoted(value) for key, value in reversed(pairs)}
    if klog:
        month, day, hour, minute, second = map(float, klog.groups())
        moment = (time.localtime().tm_year, int(month), int(day), int(hour), int(minute), 0, 0, 0, -1)
        found["ts"] = (time.mktime(moment) + second) * 1000
    # k0s logs each line of its containerd and its kubelet as a message of its own.
    return fields(str(found.get("msg"))) if "component" in found and "stream" in found else found


def unquoted(value: str) -> str:
    """Undo Go's %q, well enough to read the words."""
    if not value.startswith('"'):
        return value
    return re.sub(r"\\(.)", lambda found: " " if found.group(1) in "nrt" else found.group(1), value[1:-1])


def time_of(entry: Dict[str, Any]) -> Optional[float]:
    """Return the time that a parsed line states, if any."""
    return entry["ts"] / 1000 if isinstance(entry.get("ts"), float) else parse_time(str(entry.get("time")))


def parse_time(text: str) -> Optional[float]:
    """Return the seconds since 1970 for a time in RFC 3339, or None for any other text."""
    found = _RFC_3339.match(text.replace(" ", "T", 1))
    if not found:
        return None
    year, month, day, hour, minute = map(int, found.groups()[:5])
    second, sign, hours, minutes = found.groups("0")[5:]
    offset = (int(hours) * 3600 + int(minutes) * 60) * (-1 if sign == "-" else 1)
    try:
        moment = datetime.datetime(year, month, day, hour, minute, tzinfo=datetime.timezone.utc)
    except ValueError:
        return None
    return moment.timestamp() + float(second) - offset
