"""The chart, installed by the real Helm from the built image, on two Nodes that have no sshd."""

import json
import re
import shlex
import subprocess
import textwrap
import time

import pytest

from lab.cache.kubernetes import kubernetes_programs
from tests.support.faults import CONFIG, FAULTY_DAEMON, LAST_WORDS
from tests.support.kube.live_cluster import aks_no_ssh, cluster_no_ssh  # noqa: F401
from tests.support.project import PROJECT
from tests.support.watching import condition_of, events_of, reasons_of

pytestmark = [pytest.mark.lab, pytest.mark.conda, pytest.mark.extended]

RULE = "runtime-not-registered"
TAINT = "example.com/unverified"
HANDLER = """
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.nvidia]
runtime_type = 'io.containerd.runc.v2'
options = {BinaryName = '/usr/bin/nvidia-container-runtime', SystemdCgroup = true}
"""
FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"


class Fleet:
    def __init__(self, first):
        self.nodes, self.cluster = first.nodes, first.cluster
        self.names = [node.cluster.node_name for node in self.nodes]
        self.configs = {node: node.cluster.on_node("cat", CONFIG) for node in self.nodes}

    def install(self, **values):
        repository, _, tag = self.cluster.load_gpunode_image().rpartition(":")
        values = {"image": {"repository": repository, "tag": tag}, "intervalSeconds": 3, **values}
        chart = ["gpunode", str(PROJECT / "charts/gpunode"), "--namespace=gpunode", "--create-namespace"]
        done = self.cluster.helm("install", *chart, "--values=-", input=json.dumps(values))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def kubectl(self, *words):
        done = self.cluster.kubectl(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def pods(self):
        pods = self.cluster.request("GET", "/api/v1/namespaces/gpunode/pods")["items"]
        return {pod["spec"]["nodeName"]: pod for pod in pods}

    def wait_for(self, what, find):
        try:
            return self.cluster.wait_for(what, find)
        except Exception:
            print(
                self.cluster.kubectl(
                    "logs", "-n", "gpunode", "-l", "app.kubernetes.io/name", "--tail=60"
                ).stdout
            )
            raise

    def wait_for_reasons(self, *reasons):
        def have_them():
            return tuple(condition_of(self.cluster, name).get("reason") for name in self.names) == reasons

        self.wait_for(f"the reasons {reasons}", have_them)

    def configure(self, node, more):
        node.cluster.on_node("tee", CONFIG, input=self.configs[node] + more)
        node.cluster.on_node("systemctl", "restart", "containerd")

    def tainted(self):
        return [TAINT in json.dumps(self.cluster.node(name)["spec"]) for name in self.names]

    def metrics(self, name):
        url = f"http://{self.pods()[name]['status']['hostIP']}:9835/metrics"
        return self.nodes[self.names.index(name)].cluster.on_node("python3", "-c", FETCH, url)

    def wait_for_checks(self, name, count):
        times = set()

        def has_checked():
            times.update(re.findall(r"(?m)^gpunode_run_timestamp_seconds.*", self.metrics(name)))
            time.sleep(1)
            return len(times) > count

        self.wait_for(f"{count} checks", has_checked)

    def restarts(self):
        return [pod["status"]["containerStatuses"][0]["restartCount"] for pod in self.pods().values()]


@pytest.fixture
def fleet(cluster_no_ssh):  # noqa: F811
    return Fleet(cluster_no_ssh)


def events_on(fleet, name):
    return [reason for reason, text in events_of(fleet.cluster, name) if RULE in text]


def test_the_condition_follows_a_node_through_restarts_of_containerd_the_server_and_the_pod(fleet):
    cluster, (first, _), (name, other) = fleet.cluster, fleet.nodes, fleet.names
    fleet.configure(first, HANDLER)
    notes = fleet.install(settings={"gpu_count": 2})
    fleet.wait_for_reasons("NoErrorFound", "RuntimeNotRegistered")
    assert f'gpunode_driver_info{{command="watch",host="{name}",version="550.163.01"}} 1' in fleet.metrics(
        name
    )
    assert re.search(
        rf"{other} +True +RuntimeNotRegistered",
        fleet.kubectl(*shlex.split(re.search(r"kubectl (get nodes.*)", notes)[1])),
    )
    assert "GPUFaultFound" in fleet.kubectl("describe", "node", other)

    cluster.stop_api_server()
    fleet.configure(first, "")
    time.sleep(10)
    cluster.start_api_server()
    fleet.wait_for_reasons("RuntimeNotRegistered", "RuntimeNotRegistered")
    assert events_on(fleet, name) == ["GPUFaultFound"] and fleet.restarts() == [0, 0]

    before, events = condition_of(cluster, name), events_of(cluster, name)
    # Not by deleting the pod, which a kubelet may be slow to notice after the server's restart.
    pid = first.cluster.on_node("pgrep", "--oldest", "--full", "bin/gpunode watch").strip()
    first.cluster.on_node("sh", "-ec", f"kill {pid}; timeout 10 tail --pid {pid} --follow /dev/null")
    ended = fleet.wait_for(
        "a restart", lambda: fleet.pods()[name]["status"]["containerStatuses"][0]["lastState"]
    )
    assert ended["terminated"]["exitCode"] == 0
    fleet.wait_for("a heartbeat", lambda: condition_of(cluster, name) != before)
    assert condition_of(cluster, name)["lastTransitionTime"] == before["lastTransitionTime"]
    assert events_of(cluster, name) == events

    fleet.configure(first, HANDLER)
    fleet.wait_for_reasons("NoErrorFound", "RuntimeNotRegistered")
    assert events_on(fleet, name) == ["GPUFaultFound", "GPUFaultGone"]
    assert all(node.exec("test", "-e", "/var/lib/gpunode").returncode for node in fleet.nodes)

    def applies():
        lines = re.findall(r"(?m)^apiserver_request_total{.*", fleet.kubectl("get", "--raw=/metrics"))
        # A kubelet reads its Node whole, and does not apply.
        return [line for line in lines if re.search(r'"nodes".*"status",verb="(APPLY|GET)"', line)]

    counted = applies()
    fleet.wait_for_checks(name, 4)
    assert counted and applies() == counted

    pod = fleet.pods()[name]["metadata"]["name"]
    bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod}"]
    token = fleet.kubectl("create", "token", "-n", "gpunode", "gpunode", *bound)
    user = json.loads(fleet.kubectl("config", "view", "--raw", "--flatten", "-o", "json"))
    user["users"][0]["user"] = {"token": token}
    (file := cluster.kubeconfig.with_name("pod.json")).write_text(json.dumps(user))
    patch = ["--subresource=status", "--patch", '{"metadata": {"annotations": {"a": "b"}}}']
    answers = [cluster.kubectl(f"--kubeconfig={file}", "patch", "node", one, *patch) for one in fleet.names]
    assert answers[0].returncode == 0 and "only to its own Node" in answers[1].stderr, answers


def test_nodes_are_repaired_in_turn_and_lose_the_taint_only_once_a_container_has_its_gpus(fleet):
    cluster, second = fleet.cluster, fleet.nodes[1]
    fleet.kubectl("taint", "nodes", "--all", f"{TAINT}:NoSchedule", "other:PreferNoSchedule")
    fleet.install(repair={"rules": [RULE]}, startupTaint=TAINT, heartbeatSeconds=3)
    fleet.wait_for_reasons("NoErrorFound", "NoErrorFound")
    fleet.wait_for(
        "the taints to go", lambda: all("GPUTaintLifted" in reasons_of(cluster, name) for name in fleet.names)
    )
    events = cluster.request("GET", "/api/v1/events?fieldSelector=source=gpunode-watch")["items"]
    times = {(one["involvedObject"]["name"], one["reason"]): one["firstTimestamp"] for one in events}
    early, late = sorted(
        [times[name, "GPURepairStarted"], times[name, "GPURepairDone"]] for name in fleet.names
    )
    assert early[0] < early[1] <= late[0] < late[1]
    for node, name in zip(fleet.nodes, fleet.names, strict=True):
        assert events_on(fleet, name) == [
            "GPUFaultFound",
            "GPURepairStarted",
            "GPURepairDone",
            "GPUFaultGone",
        ]
        assert [taint["key"] for taint in cluster.node(name)["spec"]["taints"]] == ["other"]
        assert "nvidia" in node.cluster.on_node("cat", CONFIG)
    assert fleet.restarts() == [0, 0]

    second.toolkit_fault("devices-only")  # Only a test container shows this.
    fleet.kubectl("taint", "node", fleet.names[1], f"{TAINT}:NoSchedule")
    fleet.wait_for_reasons("NoErrorFound", "ContainerWithoutGpu")
    assert fleet.tainted() == [False, True]
    second.toolkit_fault(None)
    fleet.wait_for("the taint to go", lambda: not any(fleet.tainted()))


def test_a_failed_repair_stops_the_other_node_until_the_lease_is_deleted(fleet):
    cluster = fleet.cluster
    for node in fleet.nodes:
        script = (
            "mkdir /usr/lib/gpunode-lab/real; mv /usr/bin/containerd /usr/lib/gpunode-lab/real\n"
            "install /dev/stdin /usr/bin/containerd; echo refuses >/etc/gpunode-lab/daemon-fault\n"
            "systemctl restart containerd"
        )
        node.cluster.on_node("sh", "-ec", script, input=FAULTY_DAEMON)
    fleet.install(repair={"rules": [RULE]})

    def last_reasons():
        return sorted(reason for name in fleet.names for reason in reasons_of(cluster, name)[-1:])

    fleet.wait_for("a failure and a stop", lambda: last_reasons() == ["GPURepairFailed", "GPURepairStopped"])
    (stopped,) = [name for name in fleet.names if "GPURepairStarted" not in reasons_of(cluster, name)]
    fleet.wait_for_checks(stopped, 6)
    assert last_reasons() == ["GPURepairFailed", "GPURepairStopped"]
    assert {node: node.cluster.on_node("cat", CONFIG) for node in fleet.nodes} == fleet.configs
    told = events_of(cluster, stopped)[-1][1]
    print(told)
    assert LAST_WORDS in told

    for node in fleet.nodes:
        node.cluster.on_node("truncate", "--size=0", "/etc/gpunode-lab/daemon-fault")
    fleet.kubectl(*re.search(r"`kubectl (.*?)`", condition_of(cluster, stopped)["message"])[1].split())
    fleet.wait_for_reasons("NoErrorFound", "NoErrorFound")
    assert fleet.restarts() == [0, 0]


def test_on_runc_it_starts_and_repairs_where_the_default_runtime_is_broken(fleet):
    first, second = fleet.nodes
    default = "[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'nvidia'\n"
    fleet.configure(first, default + HANDLER.replace("/usr/bin/", "/opt/gone/"))
    fleet.configure(second, HANDLER)
    fleet.install(repair={"rules": ["runtime-binary-missing"]}, runtimeClass={"handler": "runc"})
    fleet.wait_for_reasons("NoErrorFound", "NoErrorFound")
    assert "GPURepairDone" in reasons_of(fleet.cluster, fleet.names[0])


def test_it_cures_the_aks_node_and_its_notes_remove_what_an_uninstall_leaves(aks_no_ssh):  # noqa: F811
    fleet = Fleet(aks_no_ssh)
    cluster, (name,) = fleet.cluster, fleet.names
    notes = fleet.install(repair={"rules": ["device-nodes-missing"]})
    fleet.wait_for_reasons("NoErrorFound")
    cluster.wait_for_pod("trainer")

    assert cluster.helm("uninstall", "gpunode", "--namespace=gpunode").returncode == 0
    fleet.wait_for("the pod to end", lambda: not fleet.pods())
    loop = textwrap.dedent(notes[notes.index("  for node in") :])
    assert loop.strip() in (PROJECT / "docs/watch.md").read_text()
    environment = {"PATH": str(kubernetes_programs()), "KUBECONFIG": str(cluster.kubeconfig)}
    subprocess.run(["/bin/sh", "-ec", loop], env=environment, cwd=cluster.kubeconfig.parent, check=True)
    node = cluster.node(name)
    assert "Ready" in [condition["type"] for condition in node["status"]["conditions"]]
    assert not condition_of(cluster, name) and "gpunode/findings" not in node["metadata"]["annotations"]
