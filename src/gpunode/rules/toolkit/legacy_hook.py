"""Where containers are set up by nvidia-container-cli, which has needs that the CDI modes do not."""

from dataclasses import dataclass

from gpunode.model.engines.docker.engine import Docker
from gpunode.model.host_state import HostState
from gpunode.model.toolkit.install import Toolkit


@dataclass(frozen=True)
class HookUse:
    toolkit: Toolkit
    is_certain: bool  # Whether every GPU container of the runtime goes through it.
    why: str


def hook_uses(host: HostState) -> list[HookUse]:
    """List the toolkits whose containers go, or may go, through the legacy hook, each with the reason."""
    engines = [engine for engine in host.engines if engine.unit_name]
    has_docker = any(engine.name == Docker.name for engine in engines)
    uses = []
    for toolkit in host.toolkits if engines else []:
        if toolkit.mode == "legacy":
            uses.append(HookUse(toolkit, True, f"the toolkit works in legacy mode ({toolkit.config_path})"))
        elif toolkit.mode is None:
            why = "a toolkit before 1.18 would use it; this one's version is unknown"
            uses.append(HookUse(toolkit, False, why))
        elif has_docker and toolkit.mode == "jit-cdi" and not toolkit.is_operators:
            uses.append(HookUse(toolkit, False, "Docker may call it for `--gpus`"))
    return uses
