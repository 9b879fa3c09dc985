#!/usr/bin/python3 -ISB
"""Stands in for `python3` on a lab node. It lists each step of a change, and springs traps just before them.

A step is a call that changes something, as Python's audit events show it; a repeated one gets a number.
A trap is a shell command, under a regular expression for its steps. It springs once in a run.
"""

import json
import os
import re
import signal
import subprocess
import sys

DIRECTORY = "/run/tripwire"
SANDBOX = "onhost.rehearsal.sandbox"
BUNDLE = "/run/gpunode-check-"
# The place of the changed path among each event's arguments.
PATH_EVENTS = {
    "os.chmod": 0,
    "os.chown": 0,
    "os.link": 1,
    "os.mkdir": 0,
    "os.remove": 0,
    "os.removexattr": 0,
    "os.rename": 1,
    "os.rmdir": 0,
    "os.setxattr": 0,
    "os.symlink": 1,
}
UNIT_VERBS = ("daemon-reload", "reset-failed", "restart", "start", "stop")


def command_step(argv):
    if argv[0] == "systemctl" and argv[1] in UNIT_VERBS:
        return " ".join(word for word in argv if not word.startswith("--"))
    if argv[0] in ("modprobe", "rmmod"):
        return " ".join(argv)
    if argv[-1] == "dump":
        return "validate"
    return None


def step_of(event, arguments):
    if event == "subprocess.Popen":
        return command_step(arguments[1])
    if event == "os.kill" and arguments[1] == signal.SIGHUP:
        return "reload"
    if event in ("os.mkdir", "shutil.rmtree") and str(arguments[0]).startswith(BUNDLE):
        return "container " + event.partition(".")[2]
    if event == "os.fork" and sys._getframe(2).f_code.co_name == "_start_job":
        return "container start"
    if event in PATH_EVENTS:
        verb, path = event[3:], arguments[PATH_EVENTS[event]]
    elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        verb, path = "create", arguments[0]
        if isinstance(path, int):
            verb, path = "write", os.readlink(f"/proc/self/fd/{path}")
    else:
        return None
    # What happens within the test container's bundle lies between its mkdir and its rmtree.
    if not str(path).startswith("/") or path.startswith(BUNDLE):
        return None
    if verb == "mkdir" and os.path.isdir(path):
        return None
    path = re.sub(r"/backups/\d+-", "/backups/REVISION-", path)
    path = re.sub(r"/history/\d+", "/history/NUMBER", path)
    return verb + " " + re.sub(r"\.gpunode-\d+$", ".gpunode-PID", path)


def is_verifying():
    """Whether every change and restart is made, and the checks after them have begun."""
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "after_change":
        frame = frame.f_back
    return frame is not None


def watch():
    """Only a change and its helpers fork, so a run that only reads has no steps."""
    caller = sys._getframe(1)
    if caller.f_code.co_name in ("listen", "_start_job") or caller.f_globals["__name__"] == SANDBOX:
        return
    pid = os.getpid()
    log = os.open(f"{DIRECTORY}/steps", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    with open(f"{DIRECTORY}/traps") as file:
        traps = json.load(file)
    with open(f"{DIRECTORY}/pid", "w") as file:
        file.write(str(os.getpid()))
    seen = []

    def hook(event, arguments):
        if os.getpid() != pid:
            return
        if event in ("open", "os.fork", "subprocess.Popen") and "verify" not in seen and is_verifying():
            reach("verify")
        reach(step_of(event, arguments))

    def reach(call):
        if call:
            seen.append(call)
            step = call if seen.count(call) == 1 else f"{call} #{seen.count(call)}"
            os.write(log, f"{step}\n".encode())
            for pattern in [pattern for pattern in traps if re.fullmatch(pattern, step)]:
                if subprocess.run(["sh", "-ec", traps.pop(pattern)]).returncode:
                    os.write(log, b"the trap failed\n")
                    os._exit(1)

    sys.addaudithook(hook)


if "-c" not in sys.argv:
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
os.register_at_fork(after_in_child=watch)
exec(sys.argv[-1], {"__name__": "__main__"})
