"""A watch in this process, on a made-up host."""

from gevent.event import Event

from gpunode.fleet.session import Session, settings_from
from gpunode.kube.lease import Lease
from gpunode.kube.own_node import OwnNode
from gpunode.report.render.meter import Meter
from gpunode.watch.loop import Watch
from gpunode.watch.publisher import CONDITION, Publisher
from gpunode.watch.repair import Alone, Repairer
from tests.support.hosts import TOOLKIT_CONFIG
from tests.support.working import on_containerd

DRIFT = "toolkit-config-differs"
WANTED = {"toolkit_config": {"nvidia-container-runtime.log-level": "warning"}}


def drift(host):
    """Bring about the fault `DRIFT`, under the settings `WANTED`."""
    host.write(TOOLKIT_CONFIG, "disable-require = false\n")


def healthy(host):
    on_containerd(host)
    return host.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nlog-level = "warning"\n')


class MadeUpHost:
    def __init__(self, name, transport, settings):
        self.name, self.transport, self.data = name, transport, settings

    def settings(self):
        return settings_from({f"gpu_{key}": value for key, value in self.data.items()})

    def session(self, settings):
        return Session(self.name, self.transport, settings)


class Log(list):
    """A printer that keeps the lines, and the status of each report."""

    progress, meter = list.append, Meter

    def add(self, report, view):
        self.append(f"{view}: {report.status}")

    def log(self, name, line):
        self.append(line)

    def show(self, report): ...

    def flush(self): ...


def watch_on(host, kubeconfig=None, name="gpu", repair=(), heartbeat=300, taint=None, **settings):
    watch = Watch(MadeUpHost(name, host, {**WANTED, **settings}), Log(), 0, Event(), taint=taint)
    node = kubeconfig and OwnNode(name, str(kubeconfig), None)
    watch.publisher = node and Publisher(node, heartbeat)
    if repair:
        turn = Lease(node.api, "gpunode-repair", name) if node else Alone()
        watch.repairer = Repairer(repair, turn, node, watch.host.session, watch.printer, watch.stopping)
    return watch


def condition_of(server, name):
    conditions = server.node(name)["status"]["conditions"]
    return next((one for one in conditions if one["type"] == CONDITION), {})


def events_of(server, name):
    """The reason and the message of each event of the watch, in the order in which they were stored."""
    selector = f"source=gpunode-watch,involvedObject.uid={server.node(name)['metadata']['uid']}"
    items = server.request("GET", f"/api/v1/namespaces/default/events?fieldSelector={selector}")["items"]
    items.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
    return [(event["reason"], event["message"]) for event in items]


def reasons_of(server, name):
    return [reason for reason, _ in events_of(server, name)]
