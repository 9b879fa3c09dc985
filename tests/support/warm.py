"""Runs `gpunode` and `pyinfra` in forks of a process that has imported them: that is most of a run's CPU.

Each run is still its own process, through the installed script, with the imports in their usual order.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ON_FIRST_USE = ("tomlkit", "ruamel.yaml", "jinja2")
IMPORTS = {
    "gpunode": (
        "gpunode.cli.main",
        "gpunode.cli.commands",
        "pyinfra_cli",
        "gpunode.fleet.inventory.open",
        *ON_FIRST_USE,
    ),
    "pyinfra": ("pyinfra_cli.main", "gpunode.deploys", *ON_FIRST_USE),
}
_idle = defaultdict(list)


def run(command, cwd, timeout):
    """As `subprocess.run` with no input, and with the output captured as text."""
    program = Path(command[0]).name
    environment = {key: value for key, value in os.environ.items() if key != "PYTEST_CURRENT_TEST"}
    idle = _idle[program, json.dumps(environment)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    try:
        parent = idle.pop()
    except IndexError:
        parent = subprocess.Popen([sys.executable, "-m", __name__, program], cwd=cwd, **pipes)
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps([list(map(str, command)), directory, timeout]), file=parent.stdin, flush=True)
        code = int(parent.stdout.readline())
        output = [Path(directory, name).read_text() for name in ("1", "2")]
    idle.append(parent)
    if code == -signal.SIGALRM:
        raise subprocess.TimeoutExpired(command, timeout, *output)
    return subprocess.CompletedProcess(command, code, *output)


def stop():
    for parents in _idle.values():
        while parents:
            parents.pop().communicate()


def _serve(program):
    # Taken before gevent replaces them.
    fork, wait = os.fork, os.waitpid
    sys.path[0] = str(Path(sys.executable).parent)
    for name in IMPORTS[program]:
        importlib.import_module(name)
    importlib.import_module("gpunode.rules.registry").host_reads()
    importlib.import_module("gpunode.transport.payload").stdin({})
    gc.freeze()
    for line in sys.stdin:
        if child := fork():
            print(os.waitstatus_to_exitcode(wait(child, 0)[1]), flush=True)
        else:
            _become(*json.loads(line))


def _become(command, directory, timeout):
    for number, path in enumerate([os.devnull, f"{directory}/1", f"{directory}/2"]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, number)
        os.close(opened)
    importlib.import_module("gevent").reinit()
    signal.alarm(timeout)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    _serve(sys.argv[1])
