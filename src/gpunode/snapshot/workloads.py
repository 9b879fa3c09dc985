"""What runs on a host, and what its cluster says of it."""

from typing import Literal

from pydantic import BaseModel


class Workload(BaseModel):
    id: str
    name: str
    namespace: str  # containerd's: k8s.io, or moby for Docker.
    socket: str
    handler: str | None = None  # The one that its pod named; empty for the default, None if unknown.
    toolkit: str  # The toolkit's binary or hook that started it, if one did.
    has_gpu_devices: bool
    asks_by: list[Literal["envvar", "volume-mounts"]]
    privileged: bool
    # Known under CRI-O: the binary and state folder that it was started with, and its monitor's service.
    runtime: str = ""
    runtime_root: str = ""
    unit: str = ""
    started: float | None = None


class Membership(BaseModel):
    """Added by the controller, where `gpu_kubeconfig` is set."""

    error: str | None = None
    node: str = ""
    is_control_plane: bool = False
    control_plane_nodes: int = 0
    has_our_cordon: bool = False
    cordon_is_claimed_until: str = ""  # By a run that may still be draining.
    obstacles: list[str] = []  # To a drain; looked for only when one is planned.
