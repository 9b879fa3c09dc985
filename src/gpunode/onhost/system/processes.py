"""Running processes, reduced to the flags and variables that were asked for."""

import contextlib
import os
import re
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Set

UNIX_LISTEN = "00010000"
CLOCK_BOOTTIME = 7  # It counts a suspend, as the starts of processes do. Python 3.6 lacks the name.


class Mount(NamedTuple):
    root: str
    place: str
    kind: str
    options: List[str]
    device: str = ""


_listed: Optional[Dict[str, List[int]]] = None


def pids() -> Iterator[int]:
    return (int(name) for name in os.listdir("/proc") if name.isdigit())


def read_proc(pid: int, name: str) -> str:
    """Return a file of the process's directory in /proc, or an empty string once the process has gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read().decode("utf-8", "replace")
    except OSError:
        return ""


def read_link(pid: int, name: str) -> str:
    """Like `read_proc`, for the target of a link."""
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def stat_of(pid: int) -> List[str]:
    """Return the fields of the process's `stat` that follow its name. Empty once it has gone."""
    return read_proc(pid, "stat").rpartition(")")[2].split()


def _all_names() -> Dict[str, List[int]]:
    found: Dict[str, List[int]] = {}
    for pid in pids():
        found.setdefault(read_proc(pid, "comm").strip(), []).append(pid)
    return found


@contextlib.contextmanager
def listed_once() -> Iterator[None]:
    """Make all searches by name within the block share one walk of /proc."""
    global _listed
    _listed = _all_names()
    try:
        yield
    finally:
        _listed = None


def named(pattern: str) -> List[int]:
    names = _all_names() if _listed is None else _listed
    return sorted(pid for name in filter(re.compile(pattern).fullmatch, names) for pid in names[name])


def parent_of(pid: int) -> int:
    """Return the parent's pid. Raise `IndexError` once the process has gone."""
    return int(stat_of(pid)[1])


def mounts_of(pid: int) -> List[Mount]:
    found = []
    for line in read_proc(pid, "mountinfo").split("\n"):
        where, _, what = (part.split(" ") for part in line.partition(" - "))
        if len(where) > 4:
            root, place = map(_unescaped, where[3:5])
            found.append(Mount(root, place, what[0], what[-1].split(","), where[2]))
    return found


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found.group(1), 8)), path) if "\\" in path else path


def environment_of(pid: int) -> Dict[str, str]:
    pairs = (entry.partition("=") for entry in read_proc(pid, "environ").split("\0"))
    return {key: value for key, equals, value in pairs if key and equals}


def unit_of(pid: int, suffix: str) -> str:
    """Return the innermost systemd unit of this type that holds the process."""
    for line in read_proc(pid, "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        units = [part for part in path.split("/") if part.endswith(suffix)]
        if controllers in ("", "name=systemd") and units:
            return units[-1]
    return ""


def pick_flags(argv: List[str], names: List[str]) -> Dict[str, str]:
    """Return only the named flags, since others may hold a token. Go takes one dash or two."""
    flags: Dict[str, str] = {}
    for word, following in zip(argv, [*argv[1:], ""]):
        name, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("-"):
            continue
        # After a flag that takes no value comes the next flag, which may hold a token.
        value = value if equals else "" if following.startswith("-") else following
        if name in names:
            flags[name] = value
        elif name + "+" in names:
            flags[name + "+"] = flags.get(name + "+", "") + value + "\n"
        elif "*" in names and re.fullmatch(r"--[a-z][a-z0-9-]{1,40}", word.partition("=")[0]):
            flags[name] = ""
    return flags


def find(pattern: str, flag_names: List[str]) -> List[Dict[str, Any]]:
    """Describe the host's own matching processes, and not a kind node's engines of the same names."""
    ours = os.readlink("/proc/self/ns/pid")
    found = []
    for pid in named(pattern):
        name = read_proc(pid, "comm").strip()
        if not re.fullmatch(pattern, name):
            continue  # It has ended since.
        try:
            if os.readlink(f"/proc/{pid}/ns/pid") != ours:
                continue
            program = re.sub(r" \(deleted\)$", "", os.readlink(f"/proc/{pid}/exe"))
            directory = os.readlink(f"/proc/{pid}/cwd")
            uid = os.stat(f"/proc/{pid}").st_uid
        except OSError:
            continue
        found.append(
            {
                "pid": pid,
                "name": name,
                "uid": uid,
                "program": program,
                "folder": directory,
                "unit": unit_of(pid, ".service"),
                "flags": pick_flags(read_proc(pid, "cmdline").split("\0"), flag_names),
            }
        )
    return found


def open_files(pid: int) -> Set[str]:
    """Return the targets of the process's descriptors, or raise `OSError`. A socket is `socket:[INODE]`."""
    return {read_link(pid, "fd/" + name) for name in os.listdir(f"/proc/{pid}/fd")} - {""}


def unix_listeners(pid: int, held: Set[str]) -> List[str]:
    """Return the paths of the listening Unix sockets among the process's `open_files`."""
    rows = (line.split(None, 7) for line in read_proc(pid, "net/unix").splitlines())
    listening = (row for row in rows if len(row) == 8 and row[3] == UNIX_LISTEN)
    return [row[7] for row in listening if f"socket:[{row[6]}]" in held]
