"""Each runtime on a made-up `Host`, running, with the nvidia handlers that it is given."""

import json

from tests.support.hosts import OPERATOR, RUNTIME, TOOLKIT_CONFIG
from tests.support.software import cdi, crio, distributions, rancher
from tests.support.software.docker import docker

PACKAGED = {"nvidia": RUNTIME}
OPERATORS = {
    "nvidia": f"{OPERATOR}/nvidia-container-runtime",
    "nvidia-cdi": f"{OPERATOR}/nvidia-container-runtime.cdi",
}
WORKER = {"id": "1d", "name": "worker", "runtime": "nvidia", "asks_for_gpus": True, "has_driver": True}


def tables(version, handlers):
    return "".join(distributions.handler(version, binary, name) for name, binary in handlers.items())


def on_containerd(host, handlers=PACKAGED):
    return host.containerd("version = 2\n" + tables(2, {"runc": "runc", **handlers})).runs(**handlers)


def on_k3s(host, handlers=PACKAGED):
    return host.k3s().runs(**handlers)


def on_rke2(host, handlers=PACKAGED):
    return rancher.rke2(host).runs(**handlers)


def on_k0s(host, handlers=PACKAGED):
    return distributions.k0s(host, nvidia="version = 3\n" + tables(3, handlers)).runs(**handlers)


def on_microk8s(host, handlers=PACKAGED):
    return distributions.microk8s(host, distributions.STOCK + tables(2, handlers)).runs(**handlers)


def on_crio(host, handlers=PACKAGED):
    text = "".join(crio.handler(binary, name=name) for name, binary in handlers.items())
    crio.install(host).program("/usr/bin/crun").write(f"{crio.DIRECTORY}/99-nvidia.conf", text)
    return crio.runs(host, **handlers)


def on_docker(host, handlers=PACKAGED, default="runc"):
    runtimes = {name: {"path": binary} for name, binary in handlers.items()}
    config = json.dumps({"default-runtime": default, "runtimes": runtimes})
    return docker(host, config, default=default, **handlers)


def on_kind(host, handlers=PACKAGED, **worker):
    accepting = "accept-nvidia-visible-devices-as-volume-mounts = true\n" + host.read(TOOLKIT_CONFIG)
    host.write(TOOLKIT_CONFIG, accepting).state["guests"] = [{**WORKER, **worker}]
    return on_docker(host, handlers, default="nvidia")


def on_podman(host, handlers=PACKAGED):
    """Needs a `CdiHost`."""
    return host.podman().write(cdi.SAVED, cdi.spec())


WORKING = {
    "containerd": on_containerd,
    "k3s": on_k3s,
    "rke2": on_rke2,
    "k0s": on_k0s,
    "microk8s": on_microk8s,
    "crio": on_crio,
    "docker": on_docker,
    "kind": on_kind,
    "podman": on_podman,
}
