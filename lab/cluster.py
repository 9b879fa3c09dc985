"""A cluster that lasts as long as its first node: a control plane on this machine, and the kubelets."""

import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from lab.cache.gpunode_image import gpunode_image
from lab.cache.kubernetes import kubernetes_programs
from lab.cache.pod_image import DEVICE_PLUGIN_IMAGE, POD_IMAGE
from lab.commands import LabError, run
from lab.control_plane import SERVICE_ADDRESS, LastingControlPlane
from lab.disk import LAB_FOLDER
from lab.kubernetes import Api, Object
from lab.machine import Machine
from lab.network import Network
from lab.workloads import GPU

Found = TypeVar("Found")

GPU_LABELS = {"nvidia.com/gpu.present": "true"}

_PATIENCE_SECONDS = 120
_PUBLIC_BUSYBOX = "docker.io/library/busybox:1.37"
_IMAGES = ("ctr", "-n", "k8s.io", "images")
_WORKLOADS = (
    *(f"/apis/apps/v1/{kind}" for kind in ("deployments", "daemonsets", "statefulsets", "replicasets")),
    *("/apis/batch/v1/jobs", "/apis/policy/v1/poddisruptionbudgets"),
)


class Cluster(Api):
    """A cluster as seen from one of its nodes, which is the one that `node_name` and `on_node` mean."""

    _plane: LastingControlPlane

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._plane = self.control_plane(machine)
        if not self.kubeconfig.exists():
            raise LabError(f"the scenario of node {machine.name} has no cluster")
        guest = machine.folder / "guest"
        self._guest = guest.read_text() if guest.exists() else ""
        self._enter = ("docker", "exec", "--interactive", self._guest) if self._guest else ()
        self.node_name = self._guest or machine.node_name

    @staticmethod
    def control_plane(machine: Machine) -> LastingControlPlane:
        founder = machine.founder
        return LastingControlPlane(founder.folder / "cluster", founder.control_plane_group)

    @classmethod
    def start(cls, machine: Machine, guest: str = "", kubelet: bool = True) -> "Cluster":
        """`guest` names the kind node that has the kubelet. With no `kubelet`, there is only the API."""
        network = machine.network
        if guest:
            network = machine.guest_network
            init = machine.must("docker", "inspect", "--format={{.State.Pid}}", guest)
            network.create(of_process=machine.outer_pid(int(init)))
            (machine.folder / "guest").write_text(guest)
        plane = cls.control_plane(machine)
        plane.folder.mkdir()
        with ExitStack() as reserved_ports:
            plane.create(reserved_ports, network.addresses()[0], has_controllers=kubelet)
        cluster = cls(machine)
        if kubelet:
            plane.start_controllers()
            cluster._start_kubelet(network)
            plane.wait_for_controllers()
        return cluster

    def join(self) -> None:
        """Make a Node of a machine that has a founder."""
        self._machine.network.reach(self._api_server.partition(":")[0])
        self._start_kubelet(self._machine.network)

    def leave(self) -> None:
        """Remove the Node and its pods, as a cloud does when the machine is gone."""
        self.request("DELETE", f"/api/v1/nodes/{self.node_name}")
        for pod in self.pods(self.node_name):
            self.remove_pod(pod)

    @property
    def members(self) -> list["Cluster"]:
        """The cluster as seen from each of its nodes, the first one first."""
        founder = self._machine.founder
        return [Cluster(machine) for machine in (founder, *founder.joiners())]

    def describe_node(self, labels: Mapping[str, str], provider_id: str = "") -> None:
        patch = {
            "metadata": {"labels": dict(labels)},
            "spec": {"providerID": provider_id} if provider_id else {},
        }
        self.request("PATCH", f"/api/v1/nodes/{self.node_name}", patch)

    def stop_api_server(self) -> None:
        self._plane.stop_api_server()

    def start_api_server(self) -> None:
        """Return once it is ready. Its address and its objects outlive a stop."""
        self._plane.start_api_server()

    def add_image(self, name: str, device_plugin: bool = False) -> None:
        """Let pods run busybox, or the device plugin, under this name on every Node. A node cannot pull."""
        original = DEVICE_PLUGIN_IMAGE if device_plugin else POD_IMAGE
        if _in_full(name) != original:
            for member in self.members:
                member._images("tag", "--force", original, _in_full(name))

    def load_gpunode_image(self) -> str:
        """Build the project's Containerfile, put the image on every Node, and return its name."""
        name, archive = gpunode_image()
        for member in self.members:
            if name not in member._images("list", "--quiet").split():
                member._import(archive)
        return name

    def create(self, *manifests: Object) -> None:
        for manifest in manifests:
            version, kind = manifest["apiVersion"], manifest["kind"].lower()
            namespace = manifest["metadata"].get("namespace")
            root = f"/apis/{version}" if "/" in version else f"/api/{version}"
            scope = f"/namespaces/{namespace}" if namespace else ""
            self.request("POST", f"{root}{scope}/{kind}{'es' if kind.endswith('s') else 's'}", manifest)

    def wait_for_pod(self, name: str, *phases: str, namespace: str = "default") -> Object:
        """The pod of this name or `app` label, once it is in one of these phases, or else Running."""

        def find() -> Object | None:
            for pod in self.request("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]:
                metadata = pod["metadata"]
                is_named = name in (metadata["name"], metadata.get("labels", {}).get("app"))
                is_staying = "deletionTimestamp" not in metadata
                if is_named and is_staying and pod["status"]["phase"] in (phases or ["Running"]):
                    return dict(pod)
            return None

        return self.wait_for(f"pod {name}", find)

    def wait_for_gpus(self, count: int, resource: str = GPU) -> None:
        def is_advertised() -> bool:
            return int(self.node(self.node_name)["status"]["allocatable"].get(resource, 0)) == count

        self.wait_for(f"{count} of {resource}", is_advertised)

    def wait_for(self, what: str, find: Callable[[], Found | None]) -> Found:
        """The first true answer. Without one, the error shows the cluster's last events."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := find()):
            if time.monotonic() > deadline:
                events = self.kubectl("get", "events", "--all-namespaces").stdout[-3000:]
                log = self.on_node("journalctl", "--unit=kubelet", "--lines=15")
                raise LabError(f"gave up waiting for {what}:\n{events}{log}")
            time.sleep(0.25)
        return found

    def logs(self, pod: Object) -> str:
        return self._plane.text("GET", f"{_path('/api/v1/pods', pod)}/log")

    def exec(self, pod: Object, *argv: str) -> subprocess.CompletedProcess[str]:
        return self.kubectl("exec", "-n", pod["metadata"]["namespace"], pod["metadata"]["name"], "--", *argv)

    def kubectl(self, *arguments: str, input: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.kubectl_command(*arguments), input=input, capture_output=True, text=True)

    def kubectl_command(self, *arguments: str) -> list[str]:
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._plane.folder / 'kubectl'}"]
        return [str(kubernetes_programs() / "kubectl"), *options, *arguments]

    def helm(self, *arguments: str, input: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.helm_command(*arguments), input=input, capture_output=True, text=True)

    def helm_command(self, *arguments: str) -> list[str]:
        """It neither reads nor writes the settings of this machine's user."""
        home = self._plane.folder / "helm"
        variables = [f"HELM_{kind}_HOME={home}" for kind in ("CACHE", "CONFIG", "DATA")]
        variables += [f"KUBECONFIG={self.kubeconfig}", f"KUBECACHEDIR={home}"]
        return ["env", "-i", *variables, str(kubernetes_programs() / "helm"), *arguments]

    def on_node(self, *argv: str, input: str | None = None) -> str:
        """Run a command where the kubelet is, and return its output."""
        return self._machine.must(*self._enter, *argv, input=input)

    def clear(self) -> None:
        """Remove every workload, budget, ConfigMap and RuntimeClass, and wait until no pod or GPU is left."""
        for collection in (*_WORKLOADS, "/api/v1/configmaps"):
            for item in self.request("GET", collection)["items"]:
                if not item["metadata"]["name"].startswith(("kube-", "extension-apiserver-")):
                    with suppress(LabError):  # The garbage collector may be quicker.
                        self.request("DELETE", _path(collection, item), {"propagationPolicy": "Background"})
        self.request("DELETE", "/apis/node.k8s.io/v1/runtimeclasses")
        self.wait_for("the pods to end", self._has_ended_pods)
        for member in self.members:
            for resource in (GPU, f"{GPU}.shared"):
                member.wait_for_gpus(0, resource)

    def _has_ended_pods(self) -> bool:
        pods = self.request("GET", "/api/v1/pods")["items"]
        with_kubelet = {member.node_name for member in self.members}
        for pod in pods:
            if pod["metadata"].get("deletionGracePeriodSeconds", 2) > 1:
                grace = int(pod["spec"].get("nodeName") in with_kubelet)
                with suppress(LabError):
                    self.request("DELETE", _path("/api/v1/pods", pod), {"gracePeriodSeconds": grace})
        return not pods

    @property
    def _api_server(self) -> str:
        return self._plane.url.removeprefix("https://")

    def _images(self, *arguments: str) -> str:
        return self.on_node(*_IMAGES, *arguments)

    def _import(self, archive: Path) -> None:
        """From a file on this machine."""
        run(
            "sh",
            "-c",
            'exec "$@" <"$0"',
            archive,
            *self._machine.command(*self._enter, *_IMAGES, "import", "-"),
        )

    def _start_kubelet(self, network: Network) -> None:
        _, address = network.addresses()
        network.add_local_address(SERVICE_ADDRESS)
        files = {
            "/etc/default/lab-api-service": f"API_SERVER={self._api_server}\n",
            "/etc/default/kubelet": f"KUBELET_EXTRA_ARGS=--node-ip={address} --address={address}\n",
            "/etc/kubernetes/client-ca.crt": self._plane.admin_certificate.read_text(),
            "/etc/kubernetes/kubelet.conf": self.kubeconfig.read_text(),
        }
        for path, text in files.items():
            self.on_node("install", "-D", "--mode=600", "/dev/stdin", path, input=text)
        self._images("import", f"{LAB_FOLDER}/device-plugin.tar")
        self._images("tag", POD_IMAGE, _PUBLIC_BUSYBOX)
        self.on_node("systemctl", "start", "kubelet")
        self.wait_for("the Node to be ready", self._is_ready)

    def _is_ready(self) -> bool:
        nodes = self.request("GET", f"/api/v1/nodes?fieldSelector=metadata.name={self.node_name}")["items"]
        conditions = (condition for node in nodes for condition in node["status"].get("conditions", []))
        return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)


def _path(collection: str, item: Object) -> str:
    root, _, kind = collection.rpartition("/")
    return f"{root}/namespaces/{item['metadata']['namespace']}/{kind}/{item['metadata']['name']}"


def _in_full(image: str) -> str:
    """As an engine spells it."""
    first, slash, _ = image.partition("/")
    if not slash:
        image = f"docker.io/library/{image}"
    elif not (first == "localhost" or "." in first or ":" in first):
        image = f"docker.io/{image}"
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
