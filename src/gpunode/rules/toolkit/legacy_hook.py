"""Where nvidia-container-cli sets containers up. It has needs that the CDI modes do not."""

from dataclasses import dataclass

from gpunode.model.engines.docker.engine import Docker
from gpunode.model.node import HostState
from gpunode.model.toolkit.install import Toolkit


@dataclass(frozen=True)
class HookUse:
    toolkit: Toolkit
    is_certain: bool  # Whether every GPU container of the runtime goes through it.
    why: str


def hook_uses(host: HostState) -> list[HookUse]:
    engines = [engine for engine in host.engines if engine.unit_name]
    has_docker = any(engine.name == Docker.name for engine in engines)
    uses = []
    for one in host.toolkits if engines else []:
        if one.mode == "legacy":
            uses.append(HookUse(one, True, f"the toolkit works in legacy mode ({one.config_path})"))
        elif one.mode is None:
            uses.append(
                HookUse(one, False, "a toolkit before 1.18 would use it; this one's version is unknown")
            )
        elif has_docker and one.mode == "jit-cdi" and not one.is_operators:
            uses.append(HookUse(one, False, "Docker may call it for `--gpus`"))
    return uses
