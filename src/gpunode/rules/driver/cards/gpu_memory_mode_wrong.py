from collections.abc import Iterator

from gpunode.model import kubernetes
from gpunode.model.gpu import card_kinds, cuda
from gpunode.model.host_state import HostState
from gpunode.model.platform import LINUX
from gpunode.rules.driver import gpu_health
from gpunode.rules.driver.cards.suspects import quoted
from gpunode.rules.driver.kernel_facts import last_logged
from gpunode.rules.rule import Fault, Rule

POLICY = "/sys/devices/system/memory/auto_online_blocks"
MOVABLE = "online_movable"
NOT_ONLINED = r"requires auto onlining mode|zone movable auto onlining failed"
FIRST_BRANCH_WITH_THE_MODE = 580


def can_driver_manage_memory(host: HostState, branch: int) -> bool:
    """Return whether NVreg_CoherentGPUMemoryMode=driver is open to this host. MIG does not work with it."""
    uses_mig = any(health.mig and health.mig.enabled for _, health in gpu_health.of(host))
    return branch >= FIRST_BRANCH_WITH_THE_MODE and not (uses_mig or host.settings.mig)


def check(host: HostState) -> Iterator[Fault]:
    driver, memory = host.driver, host.snapshot.kernel.memory if host.snapshot.kernel else None
    if not (driver and memory and card_kinds.has_coherent_memory(host.snapshot)):
        return
    if memory.coherent_mode == "driver":
        return
    answer, line = driver.nvml.cuda, last_logged(host, NOT_ONLINED)
    # The driver also adds the memory where the policy is another, if the kernel then accepts it as movable.
    is_policy_to_blame = memory.onlines_as != MOVABLE and cuda.failure(answer, driver)
    if not (memory.has_gpu_memory or (answer and answer.works)) and (line or is_policy_to_blame):
        yield Fault(
            f"The GPUs' memory is not online. {POLICY} is {memory.onlines_as or 'missing'}.{quoted(line)}",
            f"Add memhp_default_state={MOVABLE} to the kernel's command line, remove any udev rule that "
            "onlines memory in another way, and then drain and reboot.",
        )
    branch = driver.module_version.partition(".")[0]
    has_the_mode = branch.isdecimal() and can_driver_manage_memory(host, int(branch))
    if memory.has_gpu_memory and has_the_mode and kubernetes.has_kubelet(host.snapshot):
        yield Fault(
            "The kernel manages the GPUs' memory as NUMA nodes, so the kubelet counts it as the Node's own.",
            "Set the driver's option NVreg_CoherentGPUMemoryMode=driver, and then drain and reboot.",
            severity="advice",
            breaks="Pods and the page cache may take GPU memory, and memory limits count it.",
        )


RULE = Rule(
    id="gpu-memory-mode-wrong",
    severity="error",
    meaning="On GH200, GB200 or GB300, the kernel could not take the GPUs' memory online, or Kubernetes "
    "counts that memory as the Node's.",
    breaks="CUDA does not start.",
    sign=f"`numactl -H` shows no GPU memory, and `cat {POLICY}` does not print {MOVABLE}.",
    remedy=f"Boot with memhp_default_state={MOVABLE}. Under Kubernetes, set the driver's option "
    "NVreg_CoherentGPUMemoryMode=driver instead.",
    symptoms=(
        "requires auto onlining mode online_movable",
        "GPU memory zone movable auto onlining failed",
    ),
    check=check,
    needs="driver",
    platforms=LINUX,
    in_kind_nodes=False,
    explains=("container-without-gpu", "cuda-init-failed"),
)
