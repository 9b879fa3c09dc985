"""Plays the user of a founding case, who knows only the symptom and what gpunode prints."""

import re
import shlex
from dataclasses import dataclass

from gpunode.formats import toml
from tests.support.nodes import run, write_inventory

RENDERED = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"
_PREFIX = re.compile(r"(?m)^ *\[[^\]\n]+\] ")
_SETTING = re.compile(r"\b(gpu_[a-z_]+)=([\w/,:@+-]+(?:\.[\w/,:@+-]+)*)")


@dataclass(frozen=True)
class Output:
    """What a run printed, without the host's name before each line."""

    code: int
    text: str
    stdout: str = ""

    def finding(self, rule):
        """The rule's finding as it was last printed: its first line, and those indented under that."""
        found = re.findall(rf"(?m)^(( +)(?:error|warning|advice): .*\[{rule}\]\n(?:\2  .*\n)+)", self.text)
        assert found, f"{rule} is not reported:\n{self.text}"
        return Output(self.code, found[-1][0])

    def settings(self):
        """Each `gpu_NAME=VALUE` that it names."""
        found = {name: value.rstrip(",:") for name, value in _SETTING.findall(self.text)}
        assert found, f"no setting is named:\n{self.text}"
        return found

    def command(self, start):
        """The words of the first command in backquotes that begins with `start`."""
        found = re.search(rf"`({re.escape(start)}[^`]*)`", self.text)
        assert found, f"no command `{start}` is given:\n{self.text}"
        return shlex.split(found[1])


class User:
    """Has an inventory that says how to reach a lab node, and holds no `gpu_` setting."""

    def __init__(self, node, directory):
        access = {key: value for key, value in node.host_data.items() if not key.startswith("gpu_")}
        self.inventory = write_inventory(directory / "inventory.py", {node.name: access})
        self.settings = {}

    def deploy(self, *flags, **settings):
        """Runs `pyinfra inventory.py deploys/gpu_node.py -y`. Settings, in full, stay set for later runs."""
        self.settings |= settings
        data = [word for pair in self.settings.items() for word in ("--data", "=".join(map(str, pair)))]
        return _output(run("pyinfra", self.inventory, "deploys/gpu_node.py", *(flags or ["-y"]), *data))

    def type(self, words):
        """Runs a `gpunode` or `pyinfra` command that was printed, with this inventory in place of TARGET."""
        program, *arguments = (
            self.inventory if word in ("TARGET", "inventory.py") else word for word in words
        )
        return _output(run(program, *arguments))


def _output(done):
    text = _PREFIX.sub("", done.stderr + done.stdout)
    print(text)  # A failed test shows it.
    return Output(done.returncode, text, done.stdout)


def nvidia_binaries(bench):
    """The nvidia handlers in the file that k3s has rendered, each with its binary."""
    plugins = toml.parse(bench.host.file(RENDERED).content_string)["plugins"]
    (runtimes,) = [one["containerd"]["runtimes"] for one in plugins.values() if "containerd" in one]
    return {name: one["options"]["BinaryName"] for name, one in runtimes.items() if "nvidia" in name}
