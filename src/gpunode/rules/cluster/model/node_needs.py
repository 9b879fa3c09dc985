"""What the settings of the GPU Operator and of the device plugin must be on one examined host."""

import posixpath
from functools import cached_property

from packaging.version import Version

from gpunode.formats import toml
from gpunode.model.engine import CRI_TABLES, NVIDIA
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.k0s.engine import DATA_DIR, K0s
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.host_state import HostState
from gpunode.model.operator.installer import GO_TRUE
from gpunode.model.operator.state import DRIVER
from gpunode.model.toolkit import install as toolkit
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.onhost.gpu.kernel_modules import NVIDIA as KERNEL_MODULE
from gpunode.rules.cluster.model.kubelet_engine import containerd_of, files_of, kubelet_engine
from gpunode.rules.rule import NotCheckedError

OPERATOR_DRIVER_ROOT = "/run/nvidia/driver"
KUBELET_ROOT = "/var/lib/kubelet"
ENVVAR, MOUNTS, CDI = "envvar", "volume-mounts", "cdi-cri"


class NodeNeeds:
    """A host's needs, from the user's settings or else its current state. May raise `NotCheckedError`."""

    def __init__(self, host: HostState) -> None:
        self.host, self.engine = host, kubelet_engine(host)
        self.files = files_of(self.engine)
        self.toolkit: Toolkit | None = host.toolkit_of(self.engine)

    @cached_property
    def driver_is_operators(self) -> bool:
        """Whether the Operator provides the driver, or must as there is none. False for a tree of files."""
        driver = self.host.driver
        if driver is None:
            return False
        kernel = self.host.snapshot.kernel
        has_module = kernel is not None and kernel.build is not None and KERNEL_MODULE in kernel.build.files
        is_absent = not (driver.library or driver.loaded or has_module)
        is_in_container = DRIVER in self.host.operator.parts or driver.container_root == OPERATOR_DRIVER_ROOT
        return is_absent or is_in_container

    @property
    def driver_root(self) -> str:
        found = self.host.driver.container_root if self.host.driver else ""
        return found or (OPERATOR_DRIVER_ROOT if self.driver_is_operators else "/")

    @property
    def dev_root(self) -> str:
        driver = self.host.driver
        return (driver.devices.root or "/") if driver and driver.library else self.driver_root

    @property
    def kubelet_root(self) -> str:
        """The kubelet's root. MicroK8s links the usual one to its own; plugin sockets never move with it."""
        given = {
            (process.name, flag): value
            for process in self.host.snapshot.processes
            for flag, value in process.flags.items()
            if value.startswith("/")
        }
        usual = KUBELET_ROOT
        if isinstance(self.engine, K0s):
            of_unit = self.engine.unit.flags.get("data-dir") if self.engine.unit else None
            usual = f"{given.get(('k0s', 'data-dir')) or of_unit or DATA_DIR}/kubelet"
        return posixpath.normpath(given.get(("kubelet", "root-dir"), usual))

    @cached_property
    def toolkit_is_operators(self) -> bool:
        """Whether the Operator provides the toolkit, or must: the host has none that finds the driver."""
        if self.toolkit is None or self.toolkit.is_operators or self.host.operator.installer:
            return True
        return self.driver_is_operators and self.toolkit.driver_root != self.driver_root

    @property
    def install_dir(self) -> str:
        """The install directory of the Operator's toolkit, or "" if it is the usual one."""
        directory = self.host.operator.traces.toolkit_directory
        if not directory and self.toolkit and self.toolkit.is_operators:
            directory = self.toolkit.directory
        return "" if directory in ("", toolkit.OPERATOR_DIRECTORY) else posixpath.dirname(directory)

    @cached_property
    def handlers(self) -> list[str]:
        """The handlers that run a toolkit's binary after the engine's next start."""
        return [
            name
            for name, binary in self.engine.handlers.items()
            if posixpath.basename(binary).startswith(toolkit.BINARIES[NVIDIA]) and self.engine.locate(binary)
        ]

    @property
    def runtime_class(self) -> str:
        """The RuntimeClass to use, named after its handler. One that forces a mode does not suit all pods."""
        plain = [name for name in self.handlers if self.engine.handlers[name].endswith("-runtime")]
        return NVIDIA if NVIDIA in self.handlers or not plain else plain[0]

    @property
    def is_default(self) -> bool:
        wanted = self.host.settings.default_runtime
        return self.engine.defaults_to_toolkit if wanted is None else wanted

    def _reads_cdi(self, once_enabled: bool) -> bool:
        engine = self.engine
        if isinstance(engine, Crio | Docker):
            return isinstance(engine, Crio)  # cri-dockerd is not known to pass CDI devices on.
        if isinstance(engine, K3sFamily):
            is_on = engine.template.values.get((*CRI_TABLES[2], "enable_cdi")) is True
            return engine.has_containerd_2 or is_on or (once_enabled and not self.files.is_rewritten)
        config = containerd_of(engine).config
        is_on = config.cri.get("enable_cdi", config.merges_deeply) is True
        return config.release >= Version("1.7") and (is_on or once_enabled)

    @property
    def operator_uses_cdi(self) -> bool:
        """Whether the Operator is to use CDI, which it turns on itself. A running installer decides."""
        if wanted := self.host.settings.device_list_strategy:
            return any(strategy.startswith("cdi-") for strategy in wanted)
        installer = self.host.operator.installer
        if installer and installer.holder:
            switches = installer.holder.switches
            return any(switches.get(name, "").lower() in GO_TRUE for name in ("CDI_ENABLED", "ENABLE_CDI"))
        return self._reads_cdi(once_enabled=self.toolkit_is_operators)

    def _accepts(self, key: toml.Key) -> bool:
        return self.toolkit.value(key) is True if self.toolkit else key == ACCEPT_ENVVAR

    def serves(self, strategy: str) -> bool:
        """Return whether an unprivileged pod gets its GPUs by this strategy, as the host is now."""
        if strategy in (ENVVAR, MOUNTS):
            return self._accepts(ACCEPT_ENVVAR if strategy == ENVVAR else ACCEPT_MOUNTS)
        return self._reads_cdi(once_enabled=False)

    @property
    def strategies(self) -> tuple[str, ...]:
        found = self.host.settings.device_list_strategy or (*filter(self.serves, (ENVVAR, MOUNTS, CDI)),)[:1]
        if not found:
            raise NotCheckedError(
                "the toolkit accepts GPU requests neither from NVIDIA_VISIBLE_DEVICES nor from volume "
                f"mounts, and {self.engine.title} does not use CDI (set gpu_device_list_strategy, and then "
                "run `gpunode apply`)"
            )
        return found

    @property
    def plugin_needs_sys_admin(self) -> bool:
        """Whether the plugin needs SYS_ADMIN to get NVML by the variable, which mounts often turn off."""
        return not self._accepts(ACCEPT_ENVVAR) or MOUNTS in self.strategies

    @property
    def has_mig(self) -> bool:
        gpus = self.host.driver.nvml.gpus if self.host.driver else []
        return any(gpu.health and gpu.health.mig and gpu.health.mig.enabled for gpu in gpus)

    def blockers(self, strategies: tuple[str, ...], handler: str, with_driver: bool = True) -> list[str]:
        """Return clauses that say why a plugin with these settings would not work here yet."""
        driver, live = self.host.driver, self.engine.live
        unserved = [strategy for strategy in strategies if not self.serves(strategy)]
        has_handler = handler in self.handlers and (live is None or handler in live.handlers)
        reasons = {
            "the host has no driver": with_driver and driver is not None and not driver.library,
            "the host has no NVIDIA Container Toolkit": self.toolkit is None,
            f'{self.engine.name} has no "{handler}" runtime': self.toolkit and not has_handler,
            f"the host is not set up for the strategy {','.join(unserved)}": unserved,
        }
        return [reason for reason, holds in reasons.items() if holds]
