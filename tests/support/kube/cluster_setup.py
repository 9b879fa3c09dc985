"""The command line on made-up hosts, in place of an inventory."""

import contextlib
import io
import re

from ruamel.yaml import YAML

from gpunode.cli.main import run
from gpunode.cli.sources import Source
from gpunode.fleet.pool import Pool
from gpunode.fleet.runner import Target
from gpunode.fleet.session import Session, settings_from
from tests.support.hosts import Host
from tests.support.project import PROJECT

PAGE = PROJECT / "docs/cluster-setup.md"
REFUSES_VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
MOUNTS_ONLY = REFUSES_VARIABLE + "accept-nvidia-visible-devices-as-volume-mounts = true\n"


def load(text):
    return YAML(typ="safe").load(text)


def load_all(text):
    return list(YAML(typ="safe").load_all(text))


def documented(heading):
    """The first YAML below it."""
    return re.search(rf"(?s)# {heading}\n.*?```yaml\n(.*?)```", PAGE.read_text())[1]


class Fleet:
    """Any TARGET means these hosts."""

    def __init__(self, directory, monkeypatch, capsys):
        self.directory, self.monkeypatch, self.capsys, self.hosts = directory, monkeypatch, capsys, {}
        self.data = {}  # Each host's own, as its groups would give it.
        usual_targets = Source._targets

        def targets(source, data):
            if source.target is None:
                return usual_targets(source, data)
            chosen = {name: host for name, host in self.hosts.items() if name in (source.limit or [name])}
            found = {
                name: Target(Session(name, host, settings_from(self.data.get(name, {}) | data)))
                for name, host in chosen.items()
            }
            return contextlib.nullcontext((found, Pool()))

        monkeypatch.setattr(Source, "_targets", targets)

    def add(self, name="gpu"):
        host = self.hosts[name] = Host(self.directory / name)
        host.state["system_uuid"] = f"uuid-of-{name}"
        return host

    def slice(self, **replicas):
        self.data = {name: {"gpu_time_slicing": number} for name, number in replicas.items()}

    def run(self, *arguments, stdin=""):
        self.monkeypatch.setattr("sys.stdin", io.StringIO(stdin) if isinstance(stdin, str) else stdin)
        return run([str(word) for word in arguments]), *self.capsys.readouterr()
