"""A program that plays the kubelet. For each pod on stdin, it prints a line with how the pod ended."""

import io
import json
import shlex
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

CRI_FAILED = 125

_CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
_NODE_NETWORK = {"namespace_options": {"network": "NODE", "pid": "CONTAINER"}}

Message = dict[str, Any]


class Cri:
    def __init__(self, socket: str, descriptors: Path, patience: float) -> None:
        self._patience = patience
        # The authority would otherwise be the socket's path, which older servers reject.
        options = [("grpc.enable_http_proxy", 0), ("grpc.default_authority", "localhost")]
        # A shared connection would remember that an earlier pod found the engine down.
        options.append(("grpc.use_local_subchannel_pool", 1))
        self._channel = grpc.insecure_channel(f"unix://{socket}", options)
        self._pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes()).file:
            self._pool.Add(file)

    def close(self) -> None:
        self._channel.close()

    def call(self, name: str, service: str = "RuntimeService", **request: object) -> Message:
        method = self._pool.FindServiceByName(f"runtime.v1.{service}").methods_by_name[name]
        message = json_format.ParseDict(request, message_factory.GetMessageClass(method.input_type)())
        send = self._channel.unary_unary(f"/runtime.v1.{service}/{name}")
        reply = send(message.SerializeToString(), timeout=self._patience)
        parsed = message_factory.GetMessageClass(method.output_type).FromString(reply)
        return dict(json_format.MessageToDict(parsed, preserving_proto_field_name=True))

    def wait_for_images(self, names: list[str]) -> None:
        """Just after a start or an import, CRI learns its images one by one; the sandbox's may be last."""
        for _ in range(50):
            with suppress(grpc.RpcError):
                if all(self.call("ImageStatus", "ImageService", image={"image": name}) for name in names):
                    return
            time.sleep(0.1)

    def remove_pod(self, sandbox: str) -> None:
        # A broken runtime fails these too, and the first error is the one to show.
        with suppress(grpc.RpcError):
            self.call("StopPodSandbox", pod_sandbox_id=sandbox)
            self.call("RemovePodSandbox", pod_sandbox_id=sandbox)


def run(order: Message, cri: Cri) -> int:
    cri.wait_for_images(order["image_names"])
    sandbox_config = _sandbox_config(uuid.uuid4().hex)
    if order["granted"]:
        _record_grant(order, sandbox_config["metadata"]["uid"])
    logs = sandbox_config["log_directory"]
    with ExitStack() as cleanup:
        _on_node(order, f"mkdir -p {logs}")
        cleanup.callback(_on_node, order, f"rm -r {logs}")
        started = cri.call("RunPodSandbox", config=sandbox_config, runtime_handler=order["handler"])
        sandbox = started["pod_sandbox_id"]
        cleanup.callback(cri.remove_pod, sandbox)

        def start(name: str) -> Message:
            config = _container_config(order, name)
            made = cri.call(
                "CreateContainer", pod_sandbox_id=sandbox, config=config, sandbox_config=sandbox_config
            )
            cri.call("StartContainer", **made)
            return made

        container = start("main")
        for number in range(1, order["containers"]):
            start(f"copy-{number}")
        if order["detach"]:
            print(json.loads(cri.call("ContainerStatus", **container, verbose=True)["info"]["info"])["pid"])
            cleanup.pop_all()
            return 0
        while (status := cri.call("ContainerStatus", **container)["status"]).get(
            "state"
        ) != "CONTAINER_EXITED":
            time.sleep(0.05)
        _replay(_on_node(order, f"cat {logs}/main.log"))
        return int(status.get("exit_code", 0))


def _on_node(order: Message, script: str) -> str:
    done = subprocess.run(order["shell"], input=script.encode(), stdout=subprocess.PIPE, check=True)
    return done.stdout.decode(errors="replace")


def _record_grant(order: Message, uid: str) -> None:
    before = _on_node(order, f"[ ! -e {_CHECKPOINT} ] || cat {_CHECKPOINT}")
    entries = json.loads(before)["Data"]["PodDeviceEntries"] if before else []
    entry = {
        "PodUID": uid,
        "ContainerName": "main",
        "ResourceName": "nvidia.com/gpu",
        "DeviceIDs": {"-1": order["granted"]},
    }
    after = shlex.quote(json.dumps({"Data": {"PodDeviceEntries": [*entries, entry]}, "Checksum": 0}))
    _on_node(order, f"mkdir -p {Path(_CHECKPOINT).parent}; printf %s {after} >{_CHECKPOINT}")


def _sandbox_config(uid: str) -> Message:
    return {
        "metadata": {"name": f"pod-{uid[:8]}", "namespace": "default", "uid": uid},
        "log_directory": f"/var/log/pods/{uid}",
        # A slice name suits both cgroup drivers.
        "linux": {"cgroup_parent": "/kubepods.slice", "security_context": _NODE_NETWORK},
    }


def _container_config(order: Message, name: str) -> Message:
    mounts = (mount.rpartition(":") for mount in order["mounts"])
    return {
        "metadata": {"name": name},
        "image": {"image": order["image"]},
        "command": order["argv"],
        "envs": [{"key": key, "value": value} for key, value in order["env"].items()],
        "devices": [
            {"host_path": path, "container_path": path, "permissions": "rw"} for path in order["devices"]
        ],
        "mounts": [
            {"host_path": source or "/dev/null", "container_path": path} for source, _, path in mounts
        ],
        "log_path": f"{name}.log",
        "linux": {"security_context": _NODE_NETWORK},
    }


def _replay(log: str) -> None:
    for line in log.split("\n")[:-1]:
        _time, stream, completeness, text = line.split(" ", 3)
        print(
            text,
            end="\n" if completeness == "F" else "",
            file=sys.stdout if stream == "stdout" else sys.stderr,
        )


def _answer(order: Message) -> tuple[int, str, str]:
    cri = Cri(order["socket"], Path(order["descriptors"]), order["patience"])
    with closing(cri), redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        try:
            status = run(order, cri)
        except grpc.RpcError as error:
            print(error.details(), file=sys.stderr)
            status = CRI_FAILED
    return status, output.getvalue(), errors.getvalue()


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(_answer(json.loads(line))), flush=True)
