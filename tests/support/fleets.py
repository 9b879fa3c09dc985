"""Large fleets, dead hosts and SSH set-ups, made of few lab nodes."""

import contextlib
import json
import socket
import subprocess

from tests.support.nodes import BIN
from tests.support.project import PROJECT

# In place of a node's Python. It keeps the last answer of one real plan, which then costs almost nothing.
REPLAYING_PYTHON = """#!/bin/sh
[ -e /run/replaying ] || /usr/bin/python3 "$@" >/run/answer
cat >/dev/null
case $FAULT in
    no-answer) exec sleep 600 ;;
    half-an-answer) head -c 2000 /run/answer; exec sleep 600 ;;
esac
exec cat /run/answer
"""


def replay_answers(bench):
    bench.node.exec("install", "/dev/stdin", "/usr/local/bin/python3", input=REPLAYING_PYTHON, check=True)
    report = bench.gpunode("plan")[1]
    bench.sh("touch /run/replaying")
    return report


def logins(bench):
    return int(bench.sh("journalctl --sync; journalctl -q -u ssh | grep -c 'Accepted publickey' || true"))


def on_loopback(bench, port):
    return {**bench.node.host_data, "ssh_hostname": "127.0.0.1", "ssh_port": port}


@contextlib.contextmanager
def ports():
    """One that is closed, and one that accepts and says nothing."""
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0), backlog=512) as silent:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1], silent.getsockname()[1]


def with_few_files(files, *arguments):
    """`gpunode … --json` under a hard limit on open files. The hosts' reports by name."""
    command = ["prlimit", f"--nofile={files}", BIN / "gpunode", *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=240)
    assert "Traceback" not in done.stderr, done.stderr
    return reports(done)


def reports(done):
    document = json.loads(done.stdout)
    assert document["error"] is None, document["error"]
    return {host["name"]: host for host in document["hosts"]}
