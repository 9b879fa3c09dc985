"""Runs a function where it sees the host's files, but can change nothing and reach no other process.

The function is the first process of new PID, mount, network, IPC and UTS namespaces. Its root is made of
overlays on the host's mounts, so every write lands in memory. A socket that is seen through an overlay is
not the host's socket, and refuses connections. All of it goes away with that one process.
"""

import contextlib
import ctypes
import fcntl
import glob
import json
import os
import select
import signal
import socket
import stat
import struct
import time
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional

from ..failure import describe
from ..system import processes
from ..system.tree import Tree

NEW_NAMESPACES = 0x20000 | 0x4000000 | 0x8000000 | 0x20000000 | 0x40000000  # mnt, uts, ipc, pid, net
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 2, 4, 32, 4096, 1 << 14, 1 << 18
O_PATH = 0o10000000  # Some builds of Python lack it.
PR_SET_PDEATHSIG, PR_CAPBSET_READ, PR_CAPBSET_DROP = 1, 23, 24
SIOCADDRT, SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP, RTF_UP_GATEWAY = 0x890B, 0x8914, 0x8916, 1, 3
# Enough to own files and listen on a port. None of them mounts, loads a module or makes a device.
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE and SYS_RESOURCE.
KEPT_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7, 10, 24)

SCRATCH = "/dev"  # Every host has it, so no directory has to be made. The sandbox has a /dev of its own.
ROOT = SCRATCH + "/root"
MEMORY = "size=256m"
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
# What any program may need. Other mounts, such as the thousands that pods have, are left out unless named.
USUAL_PATHS = ("/bin", "/sbin", "/usr/bin", "/run", "/tmp", "/var/lib", "/var/run")
WHOLE_DIRECTORIES = ("/etc", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/snap", "/var/lib/snapd/snap")
OWN_ADDRESS, GATEWAY = "192.0.2.1", "192.0.2.2"  # Reserved for documentation.

Reply = Dict[str, Any]

_libc = ctypes.CDLL(None, use_errno=True)


class Unavailable(Exception):
    """The error for a sandbox that could not be made, or gave no answer."""


class File(NamedTuple):
    """A file to show in place of the host's. With neither content nor link, the file is absent."""

    path: str
    content: Optional[bytes]
    link: Optional[str] = None


def call(work: Callable[[], Reply], paths: Iterable[str], files: List[File], seconds: float) -> Reply:
    """Run `work` in a sandbox and return its result. `paths` are those it needs, on whichever mount."""
    if "\toverlay\n" not in Tree().text_or_empty("/proc/filesystems"):
        raise Unavailable("the kernel has no overlay file system loaded")
    needed = [*USUAL_PATHS, *WHOLE_DIRECTORIES, *paths, *(file.path for file in files)]
    reading, writing = os.pipe()
    supervisor = os.fork()
    if not supervisor:
        try:
            _supervise(writing, work, needed, files)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        output = _read_all(reading, time.monotonic() + seconds)
    except BaseException:
        os.kill(supervisor, signal.SIGKILL)
        raise
    finally:
        os.close(reading)
        os.waitpid(supervisor, 0)
    try:
        reply: Reply = json.loads(output.decode())
    except ValueError:
        raise Unavailable("the trial process was killed") from None
    if "unavailable" in reply:
        raise Unavailable(reply["unavailable"])
    return reply


def cover(directory: str) -> None:
    """Put an empty directory in place of this one. Call this only inside the sandbox."""
    _mount("tmpfs", directory, "tmpfs", MS_NODEV, MEMORY)


def _read_all(pipe: int, deadline: float) -> bytes:
    output = b""
    while select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
        piece = os.read(pipe, 1 << 16)
        if not piece:
            return output
        output += piece
    raise Unavailable("the trial copy gave no answer in time")


def _supervise(pipe: int, work: Callable[[], Reply], needed: List[str], files: List[File]) -> None:
    """Fork the sandbox's first process. Both die with their parents, which empties the PID namespace."""
    _drop_descriptors(but=pipe)
    try:
        _die_with_parent(pipe)
        _check(_libc.unshare(NEW_NAMESPACES), "new namespaces cannot be made")
        first = os.fork()
        if first:
            os.waitpid(first, 0)
            return
        _die_with_parent(pipe)
        _enter(needed, files)
        reply = work()
    except Unavailable as error:
        reply = {"unavailable": str(error)}
    except Exception as error:
        reply = {"unavailable": describe(error)}
    with open(pipe, "wb") as file:
        file.write(json.dumps(reply).encode())


def _check(result: int, what: str) -> None:
    if result < 0:
        raise Unavailable(f"{what}: {os.strerror(ctypes.get_errno())}")


def _drop_descriptors(but: int) -> None:
    """Point inherited files at /dev/null, so as not to hold the journal's lock or the connection open."""
    inherited = [int(name) for name in os.listdir("/proc/self/fd")]
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(inherited) - {but, nothing}:
        os.dup2(nothing, descriptor, inheritable=descriptor < 3)


def _die_with_parent(pipe: int) -> None:
    _check(_libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0), "it cannot be tied to this run")
    watch = select.poll()
    watch.register(pipe, select.POLLERR)
    if watch.poll(0):  # Nobody reads any more: the run was killed before the line above.
        os._exit(0)


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    place = target[len(ROOT) :] if target.startswith(ROOT) else target
    what = "{} cannot be mounted on {}".format(kind or "a copy", place or "/")
    _check(_libc.mount(*names, ctypes.c_ulong(flags), options.encode()), what)


def _make_read_only(target: str) -> None:
    _mount("", target, flags=MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV)


def _is_within(path: str, *directories: str) -> bool:
    return any((path + "/").startswith(directory.rstrip("/") + "/") for directory in directories)


def _places(needed: List[str]) -> List[str]:
    """Return the mount points on the way to these paths, and all of /sys. Outer ones come first."""
    on_the_way = {"/"}
    for path in needed:
        with contextlib.suppress(OSError):
            on_the_way.update(Tree().trail(path))
    # /proc is still the host's, where this process has another number than 1.
    kinds = {mount.place: mount.kind for mount in processes.mounts_of(int(os.readlink("/proc/self")))}
    return sorted(
        place
        for place, kind in dict(kinds, **{"/": ""}).items()
        if place in on_the_way or _is_within(place, "/sys", *WHOLE_DIRECTORIES)
        if kind != "autofs" and not _is_within(place, "/proc", "/dev") and os.path.exists(place)
    )


def _enter(needed: List[str], files: List[File]) -> None:
    _mount("", "/", flags=MS_REC | MS_PRIVATE)
    places = _places(needed)
    # By descriptor, since the scratch directory hides some, and a name may hold the overlay's separators.
    held = {path: os.open(path, O_PATH) for path in [*places, *DEVICES]}
    sources = {path: f"/proc/self/fd/{descriptor}" for path, descriptor in held.items()}
    read_only = [place for place in places if os.statvfs(place).f_flag & os.ST_RDONLY]
    named_devices = _devices_among(needed)
    cover(SCRATCH)
    os.mkdir(ROOT)
    for place in places:
        if os.path.isdir(sources[place]) and not _is_within(place, "/sys"):
            _overlay(sources[place], ROOT + place, f"{SCRATCH}/{held[place]}")
        elif os.path.isdir(sources[place]) or stat.S_ISREG(os.fstat(held[place]).st_mode):
            _mount(sources[place], ROOT + place, flags=MS_BIND)
            _make_read_only(ROOT + place)
    cover(ROOT + "/dev")
    for device in DEVICES:
        open(ROOT + device, "wb").close()
        _mount(sources[device], ROOT + device, flags=MS_BIND)
    for path, status in named_devices.items():
        os.makedirs(ROOT + os.path.dirname(path), exist_ok=True)
        os.mknod(ROOT + path, status.st_mode, status.st_rdev)
    _mount("proc", ROOT + "/proc", "proc", MS_NOSUID | MS_NODEV)
    for descriptor in held.values():
        os.close(descriptor)
    os.chroot(ROOT)
    os.chdir("/")
    _set_up_network()
    for path in filter(os.path.exists, ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus")):
        _mount(path, path, flags=MS_BIND)
        _make_read_only(path)
    for file in files:
        _place(file)
    for place in filter(os.path.isdir, read_only):
        _make_read_only(place)
    for capability in set(range(64)) - set(KEPT_CAPABILITIES):
        if _libc.prctl(PR_CAPBSET_READ, capability, 0, 0, 0) > 0:
            _check(_libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0), "capabilities cannot be dropped")


def _devices_among(needed: List[str]) -> Dict[str, os.stat_result]:
    """Return the device nodes that a daemon's settings name. It can see their copies but not open them."""
    named = {path for path in map(os.path.normpath, needed) if path.startswith("/dev/")}
    paths = named.union(*(glob.glob(glob.escape(path) + "/*") for path in named)) - set(DEVICES)
    return {path: os.stat(path) for path in paths if os.path.exists(path) and not os.path.isdir(path)}


def _overlay(source: str, target: str, scratch: str) -> None:
    for name in ("upper", "work"):
        os.makedirs(f"{scratch}/{name}")
    options = f"lowerdir={source},upperdir={scratch}/upper,workdir={scratch}/work"
    _mount("overlay", target, "overlay", MS_NODEV | MS_NOSUID, options)


def _place(file: File) -> None:
    if os.path.lexists(file.path):
        os.remove(file.path)
    os.makedirs(os.path.dirname(file.path), exist_ok=True)
    if file.link is not None:
        os.symlink(file.link, file.path)
    elif file.content is not None:
        with open(file.path, "wb") as written:
            written.write(file.content)


def _set_up_network() -> None:
    """Set up loopback alone, on which a daemon can listen on any address and finds a default route."""

    def address(text: str) -> bytes:
        return struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton(text))

    route = struct.pack("L16s16s16sH", 0, *map(address, ("0.0.0.0", GATEWAY, "0.0.0.0")), RTF_UP_GATEWAY)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        fcntl.ioctl(control, SIOCSIFADDR, struct.pack("16s24s", b"lo:0", address(OWN_ADDRESS)))
        fcntl.ioctl(control, SIOCADDRT, route.ljust(128, b"\0"))
    for family in ("ipv4", "ipv6"):
        switch = f"/proc/sys/net/{family}/ip_nonlocal_bind"
        if os.path.exists(switch):
            with open(switch, "wb") as file:
                file.write(b"1")
