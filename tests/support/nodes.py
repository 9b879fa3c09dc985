"""Runs the product against a lab node as a user would, and looks at the node through testinfra."""

import json
import subprocess
import sys
from pathlib import Path

import testinfra

from lab.commands import wait_until
from tests.support import warm
from tests.support.project import PROJECT

BIN = Path(sys.executable).parent
VERIFIED = "Test containers got their GPUs on 1 host."
SECONDS = 240  # For one run of the product.
ENGINES = (
    *("containerd", "k3s", "k3s-agent", "rke2-server", "rke2-agent", "docker", "crio"),
    *("k0sworker", "k0scontroller", "snap.microk8s.daemon-containerd"),
)


def run(program, *arguments, seconds=SECONDS, **options):
    command = [BIN / program, *map(str, arguments)]
    if program in warm.IMPORTS and not options:
        return warm.run(command, PROJECT, timeout=seconds)
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    return subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=seconds, **options)


def data_flags(settings):
    return [word for key, value in settings.items() for word in ("--data", f"gpu_{key}={json.dumps(value)}")]


def eventually(condition):
    return wait_until(condition, seconds=40)


def write_inventory(path, hosts):
    path.write_text(f"nodes = {list(hosts.items())!r}\n")
    return path


class Bench:
    seconds = SECONDS

    def __init__(self, node):
        self.node = node
        self.host = testinfra.get_host(
            f"ssh://{node.name}", ssh_config=str(node.ssh_config), sudo=True, controlpersist=0
        )

    def deploy(self, *flags, file="deploys/gpu_node.py", **settings):
        arguments = (self.node.inventory, file, *(flags or ["-y"]), *data_flags(settings))
        return run("pyinfra", *arguments, seconds=self.seconds)

    def repair(self, **settings):
        done = self.deploy(**settings)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def gpunode(self, *arguments, **settings):
        """The exit code, and the host's report."""
        flags = ("--json", *data_flags(settings))
        done = run("gpunode", *arguments, self.node.inventory, *flags, seconds=self.seconds)
        (report,) = json.loads(done.stdout)["hosts"]
        return done.returncode, report

    def sh(self, script):
        return self.node.exec("sh", "-ec", script, check=True).stdout.strip()

    def write(self, path, text):
        self.node.exec("sh", "-ec", 'mkdir -p "${0%/*}"; cat >"$0"', path, input=text, check=True)

    def lists_gpus(self):
        pod = self.node.gpu_pod()
        print(pod)  # A failed test shows it.
        return pod.returncode == 0 and pod.stdout.count("(UUID: GPU-") == 2

    def is_running(self, pid):
        return self.node.exec("test", "-e", f"/proc/{pid}/root/bin").returncode == 0

    def engine_pids(self):
        return self.host.check_output(
            "systemctl show --property MainPID --value " + " ".join(ENGINES)
        ).split()

    def state(self):
        """The bytes, inodes and times of all that gpunode might touch, and the engines' PIDs."""
        places = (
            "/etc /var/lib/gpunode /var/lib/rancher/k3s/agent/etc /srv/k3s/agent/etc /dev/nvidia* /dev/char"
        )
        listing = f"find {places} -printf '%p %i %m %U %T@ %l\\n' -type f -exec sha256sum {{}} + 2>/dev/null"
        return sorted(self.host.run(listing).stdout.splitlines()), self.engine_pids()


def blocked_reason(report):
    return " ".join(finding["withheld"] or "" for finding in report["findings"])


def rules(report, severity="error"):
    return [
        one["rule"] for one in report["findings"] if one["severity"] == severity and one["cure"] != "applied"
    ]
