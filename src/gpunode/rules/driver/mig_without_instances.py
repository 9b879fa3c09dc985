import re
from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.rules.driver import gpu_health
from gpunode.rules.rule import Fault, Rule


def _runs(host: HostState, pattern: str) -> bool:
    return any(re.search(pattern, workload.name) for workload in host.snapshot.workloads)


def check(host: HostState) -> Iterator[Fault]:
    # On a host of vGPUs, each virtual machine makes its own compute instance.
    modes = [(gpu, health.mig) for gpu, health in gpu_health.of(host) if not health.hosts_vgpus]
    if empty := [(gpu, mig) for gpu, mig in modes if mig and mig.enabled and not mig.instances]:
        evidence = (
            f"MIG mode is on for {gpu_health.named(gpu for gpu, _ in empty)}, but no MIG instance exists "
            "there."
        )
        indexes = ",".join(str(gpu.index) for gpu, _ in empty)
        remedy = (
            f"Create instances with `nvidia-smi mig -i {indexes} -cgi PROFILE -C`, now and at every boot. "
            "Then regenerate any CDI spec and restart the device plugin. If you do not want MIG, run "
            f"`nvidia-smi -i {indexes} -mig 0` instead."
        )
        if not any(mig.enabled_after_reset for _, mig in empty):
            remedy = (
                "Drain the node and reboot it. MIG has been turned off, but that takes effect only at a "
                "reset."
            )
        elif _runs(host, "nvidia-mig-manager"):
            remedy = (
                "Set the label nvidia.com/mig.config on the Node to a MIG layout or to all-disabled. The "
                "label nvidia.com/mig.config.state and the log of the nvidia-mig-manager pod show the "
                "result."
            )
        if _runs(host, "nvidia-dra|dra-driver-nvidia"):
            yield Fault(
                f"{evidence} NVIDIA's DRA driver runs here, and may create instances on demand.",
                f"{remedy} Skip this if the DRA driver is set up to create the instances.",
                severity="advice",
                breaks="Nothing if the DRA driver creates the instances. Otherwise CUDA cannot use the GPU.",
            )
        else:
            yield Fault(evidence, remedy)
    gpu_health.require_answers(host, "mig")


RULE = Rule(
    id="mig-without-instances",
    severity="error",
    meaning="A GPU is in MIG mode but has no MIG instance. Instances do not survive a reboot.",
    breaks="CUDA cannot use the GPU, and the device plugin may refuse to start.",
    sign="`nvidia-smi --query-gpu=mig.mode.current --format=csv` says Enabled, and `nvidia-smi -L` lists "
    "no MIG device under that GPU.",
    remedy="Create the instances at every boot, or turn MIG off. Then regenerate any CDI spec and restart "
    "the device plugin.",
    avoid="Reinstalling the node, because an A100 stores the mode in the card itself, and resetting a GPU "
    "that is in use.",
    symptoms=(
        "No MIG devices associated with",
        "No MIG devices found",
        "has no MIG devices configured",
        "At least one device with migEnabled=true was not configured correctly",
    ),
    check=check,
    needs="nvml",
    in_kind_nodes=False,
)
