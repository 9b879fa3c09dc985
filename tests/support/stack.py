"""A made-up host with a driver and nothing above it, on which a stage's actions can be played."""

import dataclasses
import time

from gpunode.fleet import session as workflow
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import load_snapshot
from gpunode.onhost.redact.masking import PLACEHOLDER
from gpunode.plan.bootstrap import actions, plan
from gpunode.rules.registry import host_reads
from tests.support.hosts import RUNTIME, TOOLKIT_CONFIG, Host
from tests.support.software.toolkit import FOUR, HOOK, released

MARKS = {"apt": "/var/lib/dpkg/info/dpkg.list", "dnf": "/usr/bin/dnf", "zypper": "/usr/bin/zypper"}
SYSTEMS = {"apt": ("debian", "12"), "dnf": ("rocky", "9.4"), "zypper": ("sles", "15.6")}
DAEMONS = {
    "containerd.io": "containerd",
    "containerd": "containerd",
    "docker-ce": "docker",
    "docker": "docker",
    "docker.io": "docker",
    "moby-engine": "docker",
}
K3S = "/usr/local/bin/k3s"


def of_kind(stage_or_actions, kind):
    return [one for one in getattr(stage_or_actions, "actions", stage_or_actions) if isinstance(one, kind)]


class StackHost(Host):
    """Its files and source lists are read by the real collector. Packages and services are make-believe."""

    def __init__(self, root, manager="apt"):
        super().__init__(root)
        self.path(RUNTIME).unlink()
        self.path(TOOLKIT_CONFIG).unlink()
        self.write(MARKS[manager], "")
        self.base = dict(zip(("distribution", "version"), SYSTEMS[manager], strict=True))
        self.base |= {"architecture": "x86_64", "installed": {}, "offered": {}, "refreshed": None}
        self.upstream = {name: ["1.17.8-1", "1.19.1-1", "1.20.0-1"] for name in FOUR}
        self.read_urls, self.running, self.enabled = set(), set(), set()
        self.k3s_release, self.starts = "1.35.10+k3s1", True

    def has(self, versions, **state):
        versions = dict.fromkeys(FOUR, versions) if isinstance(versions, str) else versions
        for name, version in versions.items():
            self.base["installed"][name] = {"version": version, **state}
            if name == FOUR[1]:
                released(self, version.partition("-")[0]).program(HOOK).write(TOOLKIT_CONFIG, "")
            if name in DAEMONS:
                self.write(
                    f"/usr/lib/systemd/system/{DAEMONS[name]}.service", "[Service]\nExecStart=/bin/x\n"
                )
        return self

    def request(self, request):
        reply = super().request(request)
        snapshot = reply["snapshot"]
        for name, unit in snapshot["units"].items():
            unit["active"] = "active" if name in self.running else "inactive"
            unit["enabled"] = name in self.running | self.enabled
        snapshot["toolkit_install"]["packages"] = {
            name: {"version": one["version"], "by_nvidia": "dfsg" not in one["version"]}
            for name, one in self.base["installed"].items()
            if name in FOUR
        }
        if base := snapshot.get("base"):
            base.update(self.base)
            for source in base["sources"]:
                source["is_read"] = source["url"] in self.read_urls
        return reply

    def node(self, **settings):
        reads = [dataclasses.asdict(group) for group in (*host_reads(), *plan.READS)]
        given = workflow.settings_from({f"gpu_{key}": value for key, value in settings.items()})
        return HostState(load_snapshot(self.request({"reads": reads})["snapshot"]), given)

    def play(self, action):
        match action:
            case actions.PutFile():
                there = self.read(action.path) if self.path(action.path).exists() else None
                is_unknown = action.is_secret or PLACEHOLDER.search(action.before or "")
                assert is_unknown or there == action.before, action.path
                self.write(action.path, action.text, action.mode)
            case actions.MoveAside():
                self.path(action.path).rename(self.path(action.to))
            case actions.Fetch():
                self.write(action.path, "\x7fELF", action.mode)
                if action.path == K3S:
                    self.state["versions"][K3S] = f"k3s version v{self.k3s_release} (abc)"
            case actions.Refresh():
                self.read_urls = {one.url for one in self.node().snapshot.system.sources}
                self.base |= {"offered": self.upstream, "refreshed": time.time()}
            case actions.Install():
                held = {name for name, one in self.base["installed"].items() if one.get("is_held")}
                assert held & {*dict(action.versions), *action.replaces} <= set(action.changes_held)
                self.has(
                    {
                        name: version or self.upstream.get(name, ["1-1"])[-1]
                        for name, version in action.versions
                    }
                )
            case actions.Hold():
                for name in action.names:
                    self.base["installed"][name]["is_held"] = True
            case actions.RunCommand(argv=("ln", _, target, path)):
                self.path(path).symlink_to(target)
            case actions.Service(state="at-boot"):
                self.enabled.add(action.unit)
            case actions.Service() if self.starts:
                self.running.add(action.unit)

    def finish(self, planner, stop_after=None, **settings):
        """Round by round, as the runner does. Gives what was done."""
        done, rounds = [], []
        while (stage := planner(self.node(**settings))).actions:
            assert not stage.blockers and stage.actions not in rounds, stage
            rounds.append(stage.actions)
            for action in stage.actions:
                if len(done) == stop_after:
                    return done
                self.play(action)
                done.append(action)
        self.last = stage
        return done

    def outcome(self):
        files = {path.relative_to(self.root): content for path, content in self.contents().items()}
        return files, self.base["installed"], self.running
