"""What gpunode does to the benchmark's nodes, in stock pyinfra operations. Keep playbook.yml in step."""

from pathlib import Path

from pyinfra import host
from pyinfra.api.exceptions import DeployError
from pyinfra.facts.files import File
from pyinfra.facts.server import Command
from pyinfra.operations import files, server, systemd
from pyinfra.operations.util import any_changed

HERE = Path(__file__).resolve().parent
RUNTIME = "/usr/bin/nvidia-container-runtime"
TEMPLATES = HERE.parents[1] / "templates"
SCRIPT, SERVICE = "/etc/gpunode/devices.sh", "gpunode-devices.service"

if not host.get_fact(File, path=RUNTIME):
    raise DeployError("the toolkit is not installed")

toolkit = files.line(
    name="Accept GPU requests by volume mount",
    path="/etc/nvidia-container-runtime/config.toml",
    line="accept-nvidia-visible-devices-as-volume-mounts = .*",
    replace="accept-nvidia-visible-devices-as-volume-mounts = true",
)
handler = files.block(
    name="Register the nvidia handler",
    path="/etc/containerd/config.toml",
    content=(HERE / "files/nvidia-handler.toml").read_text().splitlines(),
)
FILES = {
    "gpunode-devices.sh.j2": SCRIPT,
    "gpunode-devices.service.j2": f"/etc/systemd/system/{SERVICE}",
    "gpunode-devices.rules.j2": "/etc/udev/rules.d/71-gpunode-devices.rules",
}
for template, path in host.loop(FILES.items()):
    files.template(
        name=f"Install {path}",
        src=str(TEMPLATES / template),
        dest=path,
        mode="644",
        jinja_env_kwargs={"trim_blocks": True},
        quoted_root="",
        use_links=False,
        char_links=True,
        script=SCRIPT,
        service=SERVICE,
        engines=["containerd.service"],
    )
systemd.service(name="Run the script at boot", service=SERVICE, running=None, enabled=True)
# One command is cheaper than an operation for each node and link.
server.shell(name="Make the device nodes and their links", commands=f"sh {SCRIPT}")
server.shell(
    name="Validate containerd's file and restart it",
    commands="containerd config dump >/dev/null && systemctl restart containerd.service",
    _if=handler.did_change,
)
systemd.service(name="Keep containerd running", service="containerd.service")

gpus = host.get_fact(Command, command="nvidia-smi -L || true") or ""
if gpus.count("(UUID: ") != host.data.gpu_count:
    raise DeployError(f"NVML does not list {host.data.gpu_count} GPUs: {gpus}")

server.shell(
    name="Check NVML in a container",
    commands=f"ctr -n k8s.io run --rm --runc-binary {RUNTIME} --env NVIDIA_VISIBLE_DEVICES=all "
    f"{host.data.check_image} gpu-check nvidia-smi -L",
    _if=any_changed(toolkit, handler),
)
