"""One host as the rules see it: its snapshot, its settings, and the engines and toolkits found."""

from functools import cached_property
from typing import TypeVar

from gpunode.errors import FileError, LimitError
from gpunode.model import kubernetes
from gpunode.model.dra import Dra
from gpunode.model.engine import NVIDIA, Engine
from gpunode.model.engines import presence
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.registry import ENGINES
from gpunode.model.gpu import char_links
from gpunode.model.gpu.devices import DeviceSetup
from gpunode.model.operator.state import Operator
from gpunode.model.platform import Platform, recognise
from gpunode.model.settings import Settings
from gpunode.model.snapshot.gpus import Driver
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.reads import NotCollectedError
from gpunode.model.toolkit import install as toolkit
from gpunode.model.toolkit.install import Toolkit

E = TypeVar("E", bound=Engine)


def _only_serves_another(engine: Engine, found: list[Engine]) -> bool:
    try:
        return any(user.is_sole_user_of(engine) for user in found)
    except FileError:
        return False


class HostState:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self.snapshot = snapshot
        self.settings = settings
        self.driver: Driver | None = snapshot.driver
        self.installed: list[Engine] = []
        self.engines: list[Engine] = []  # Those that run pods and whose files could be read.
        self.engines_without_pods: list[Engine] = []
        self.file_problems: list[FileError] = []
        found: list[Engine] = []
        wanted = settings.runtimes and ["docker" if name == "kind" else name for name in settings.runtimes]
        self._kinds = [kind for kind in ENGINES if kind.was_looked_for(snapshot)]
        for kind in self._kinds:
            if wanted is None or kind.name in wanted:
                try:
                    if not (wanted and presence.is_missing_from_tree(kind, snapshot, self._kinds)):
                        found += kind.find(snapshot, settings)
                except FileError as problem:
                    self.file_problems.append(problem)
        found = [engine for engine in found if settings.runtimes or not _only_serves_another(engine, found)]
        self._add([engine for engine in found if not engine.is_often_unused])
        is_alone = not (self.engines or self.file_problems)
        optional = [engine for engine in found if engine.is_often_unused]
        self._add([engine for engine in optional if settings.runtimes or is_alone or engine.is_used_for_gpus])
        # Each of these hides an engine from the rules.
        self._has_unread_engine = bool(self.file_problems)
        self.unread = [problem for problem in self.file_problems if isinstance(problem, LimitError)]
        for used_toolkit in self.toolkits:
            try:
                _ = used_toolkit.config
            except FileError as problem:
                self.file_problems.append(problem)

    def _add(self, engines: list[Engine]) -> None:
        self.installed += engines
        for engine in engines:
            try:
                if engine.serves_pods:
                    _ = engine.handlers, engine.default_handler  # Reads all of its files.
                    self.engines.append(engine)
                else:
                    self.engines_without_pods.append(engine)
            except FileError as problem:
                self.file_problems.append(problem)

    def engines_of(self, kind: type[E]) -> list[E]:
        return [engine for engine in self.engines if isinstance(engine, kind)]

    @property
    def is_from_older_release(self) -> bool:
        """Whether an older release saved the snapshot, which then lacks some of what this one reads."""
        return len(self._kinds) < len(ENGINES)

    @property
    def has_gpus(self) -> bool:
        """Whether the host has GPUs. A tree of files is assumed to have them."""
        if self.driver and self.driver.kernel_driver == "dxg" and self.settings.count != 0:
            # No bus shows the cards of Windows, so whatever expects one must stand for it.
            return bool(self.toolkits or self.reasons_to_expect_gpus())
        return self.driver is None or self.driver.sees_gpus

    @property
    def builds_image(self) -> bool:
        """Whether the host has no GPU, and its disk is to become the image of machines that have one."""
        return bool(self.settings.image_gpus) and not self.has_gpus

    @cached_property
    def platform(self) -> Platform:
        return recognise(
            self.snapshot, self.operator, self.dra, bool(self.toolkits), bool(self.installed or self.unread)
        )

    @property
    def engines_answer(self) -> bool:
        return not any(engine.is_down for engine in self.engines)

    @cached_property
    def operator(self) -> Operator:
        return Operator(self.snapshot, self.engines)

    @cached_property
    def dra(self) -> Dra:
        return Dra(self.snapshot)

    @property
    def nvml_hangs(self) -> bool:
        return self.driver is not None and self.driver.nvml.hangs

    @cached_property
    def _servers(self) -> list[Engine]:
        """The engines that bring a control plane, whatever `gpu_runtimes` says."""
        kinds = self._kinds if self.snapshot.live else []
        engines = (engine for kind in kinds for engine in kind.find(self.snapshot, Settings()))
        return [engine for engine in engines if engine.is_server]

    @property
    def is_control_plane(self) -> bool:
        by_label = bool(self.snapshot.cluster and self.snapshot.cluster.is_control_plane)
        return by_label or bool(self._servers) or self.may_have_peers

    @cached_property
    def may_have_peers(self) -> bool:
        """Whether it is a control-plane node that others could share a quorum with."""
        cluster = self.snapshot.cluster
        if cluster and cluster.is_control_plane:
            return cluster.control_plane_nodes > 1
        try:
            return self.snapshot.live and (
                kubernetes.has_control_plane_parts(self.snapshot)
                or any(not server.has_no_peer for server in self._servers)
            )
        except (FileError, NotCollectedError):
            return True

    @property
    def is_a_working_peer(self) -> bool:
        """Whether its engines and kubelet surely run, whatever `gpu_runtimes` says or its files hold."""
        try:
            whole = HostState(self.snapshot, Settings())
            engines = [engine for engine in whole.installed if engine not in whole.engines_without_pods]
            return not any(engine.is_down for engine in engines) and not (
                self.snapshot.journal.at_work or kubernetes.has_kubelet_down(self.snapshot)
            )
        except (FileError, NotCollectedError):
            return False

    def reasons_to_expect_gpus(self) -> list[str]:
        if self.driver is None or self.settings.count == 0 or self.settings.image_gpus:
            return []
        has_module = self.driver.loaded and self.driver.kernel_driver != "dxg"  # Every WSL 2 has that.
        reasons = {
            f"gpu_count is {self.settings.count}": self.settings.count,
            "the NVIDIA driver is installed": has_module or self.driver.library,
            "an earlier run saw one": self.snapshot.journal.had_gpus,
        }
        return [reason for reason, holds in reasons.items() if holds]

    @cached_property
    def char_links(self) -> char_links.Need:
        need = char_links.need(self.snapshot, self.engines)
        if self._has_unread_engine and not need.reason:
            return char_links.Need(unknown="an engine's files could not be read")
        return need

    @property
    def has_whole_driver(self) -> bool:
        """Whether the module, libraries and device numbers are there. WSL 2 and a Jetson make their nodes."""
        if self.driver and self.driver.kernel_driver != "nvidia":
            return self.driver.loaded and bool(self.driver.library)
        return self.devices is not None

    @cached_property
    def devices(self) -> DeviceSetup | None:
        """The setup of /dev, or None until the whole driver is there: its container may still be starting."""
        driver = self.driver
        if driver and driver.library and driver.devices.nodes:
            return DeviceSetup(self.snapshot, self.settings, self.toolkits, driver.devices, self.char_links)
        return None

    def _toolkits_named_by(self, engine: Engine) -> list[Toolkit]:
        """Return the toolkit that the engine runs now, then the one that it would run after a restart."""
        running = engine.live.handlers.get(NVIDIA) if engine.live else None
        names = [running.binary if running else "", engine.handlers.get(NVIDIA, "")]
        found = [path for name in names if (path := engine.locate(name))]
        if not self.snapshot.live and not found and not toolkit.search(self.snapshot, engine.search_path):
            # A tree may hold only configuration, so its binaries are taken on trust.
            found = [names[1] if "/" in names[1] else toolkit.PACKAGED_BINARY]
        return [self._toolkit(path, engine) for path in found]

    def _toolkit(self, binary: str, engine: Engine | None) -> Toolkit:
        environment = engine.runtime_environment if engine else {}
        return Toolkit(self.snapshot, binary, environment, templates=self.settings.templates)

    def toolkit_of(self, engine: Engine) -> Toolkit | None:
        """Return the toolkit that the engine uses, or else the one that it should use."""
        if named := self._toolkits_named_by(engine):
            return named[0]
        found = toolkit.search(self.snapshot, engine.search_path)
        return self._toolkit(found, engine) if found else None

    @cached_property
    def toolkits(self) -> list[Toolkit]:
        """The toolkits in use, one for each `config.toml` that is read."""
        found: list[Toolkit] = []
        for engine in self.engines:
            found += filter(None, [self.toolkit_of(engine), *self._toolkits_named_by(engine)])
        if not found and not self.snapshot.inside:
            # A tree may get its toolkit later, unless it has Docker's snap, which brings its own.
            has_snap = any(isinstance(engine, Docker) and engine.is_snap for engine in self.installed)
            is_assumed = not (self.snapshot.live or has_snap)
            binary = toolkit.search(self.snapshot, []) or (toolkit.PACKAGED_BINARY if is_assumed else None)
            found = [self._toolkit(binary, None)] if binary else []
        return list({used.config_path: used for used in found}.values())
