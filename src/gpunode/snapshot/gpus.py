"""The driver's part of a snapshot: device nodes, and what NVML said."""

from typing import Literal

from pydantic import BaseModel

NodeState = Literal["absent", "node", "link", "stale-node", "stale-link", "foreign"]


class DeviceNode(BaseModel):
    path: str
    major: int
    minor: int
    mode: int
    owner: tuple[int, int]
    source: str  # The same device under the driver root, if it is there.
    state: NodeState
    char_link: NodeState


class Devices(BaseModel):
    root: str
    nodes: list[DeviceNode]
    stale_char_links: list[str]


class NvmlError(BaseModel):
    code: int | None  # None if NVML hung or crashed.
    text: str


class Gpu(BaseModel):
    index: int
    name: str | None = None
    uuid: str | None = None
    minor: int | None = None
    memory_bytes: int | None = None
    error: NvmlError | None = None


class Nvml(BaseModel):
    skipped: str | None = None
    error: NvmlError | None = None
    driver_version: str | None = None
    cuda_version: str | None = None
    gpus: list[Gpu] = []

    @property
    def answered(self) -> bool:
        return not self.skipped and not self.error

    @property
    def hangs(self) -> bool:
        return self.error is not None and self.error.code is None and self.error.text.startswith("no answer")

    def errors(self) -> list[tuple[str, NvmlError]]:
        """Each error, with what it is about."""
        whole = [("NVML", self.error)] if self.error else []
        return whole + [(f"GPU {gpu.index}", gpu.error) for gpu in self.gpus if gpu.error]


class Driver(BaseModel):
    roots: list[str] = []  # Where a driver container may be mounted.
    pci_gpus: list[str]
    loaded: bool
    module_version: str
    library: str
    devices: Devices
    nvml: Nvml

    @property
    def sees_gpus(self) -> bool:
        return bool(self.pci_gpus or self.nvml.gpus)


class NvidiaSmi(BaseModel):
    status: int | None  # None if it could not be started.
    output: str


class InsideContainer(BaseModel):
    devices: list[str]
    missing_libraries: list[str]
    nvidia_smi: NvidiaSmi
    nvml: Nvml


class ContainerCheck(BaseModel):
    unit: str
    handler: str
    binary: str = ""
    skipped: str | None = None
    error: str | None = None
    inside: InsideContainer | None = None
    before: "ContainerCheck | None" = None  # The same check, ahead of a change.
