"""Docker's daemon. Its runtimes and its default are reloaded, so no container has to stop."""

import posixpath
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from gpunode.formats import toml
from gpunode.model import kubernetes
from gpunode.model.edits import Disruption, Edit, How, NoSafeFixError, SetJson
from gpunode.model.engine import NVIDIA, Engine, is_dockers, is_nvidia
from gpunode.model.engines.docker import config as daemon_config
from gpunode.model.engines.docker.config import ADDED_RUNTIMES, DEFAULT, RUNTIMES, DaemonConfig, Problem
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Cri, Process, Snapshot, Unit
from gpunode.model.snapshot.reads import PrefetchHint, Reads
from gpunode.model.snapshot.workloads import Workload
from gpunode.model.toolkit import install as toolkit
from gpunode.onhost.engines.docker_api import CONFIG
from gpunode.onhost.engines.validators import AS_UNIT

UNIT, SOCKET_UNIT, SNAP_UNIT = "docker.service", "docker.socket", "snap.docker.dockerd.service"
SNAP_DIRECTORIES = ("/snap/docker/current", "/var/snap/docker/current")
DAEMON = "dockerd"
CONFIG_RULE = "docker-daemon-config-invalid"
# A reload takes these from the file alone, and so drops what their flags gave.
FLAGS_LOST_BY_RELOAD = (
    ADDED_RUNTIMES,
    "authorization-plugin",
    "feature",
    "max-concurrent-downloads",
    "max-concurrent-uploads",
    "max-download-attempts",
)


class Docker(Engine):
    name = "docker"
    api = "docker"
    workload_noun = "container"
    reads = Reads(
        paths=(
            ("file", CONFIG),
            ("docker-verdict", "/" + UNIT),
            *(("stamp", path) for path in SNAP_DIRECTORIES),
        ),
        units=(UNIT, SOCKET_UNIT, SNAP_UNIT),
        processes=DAEMON,
        flags=daemon_config.FLAGS,
        variables=("PATH", *toolkit.CONFIG_VARIABLES),
        versions=(DAEMON,),
        prefetch=(
            PrefetchHint(r"(?m)^config-file=(/(?!var/snap/|home/|root/).+)$", (("file", "{}"),)),
            PrefetchHint(r"(?m)^unit=(.*)$", (("docker-socket", "/{}"),)),
            PrefetchHint(r"""(?:"path"\s*:\s*"|\bnvidia=)(/[^"\s]+)""", (("program", "{}"),)),
            *toolkit.PREFETCH_HINTS,
        ),
    )

    def __init__(self, snapshot: Snapshot, settings: Settings, unit: str, process: Process | None) -> None:
        super().__init__(snapshot, settings, unit)
        self.process = process
        self.is_rootless = process is not None and process.uid != 0
        self.is_snap = unit.startswith("snap.")
        # A user's unit may have the name of the system's. One started by hand sits in a unit not its own.
        is_foreign = process and self.unit and self.unit.main_pid != process.pid
        if self.is_rootless or (is_foreign and unit not in (UNIT, SNAP_UNIT)):
            self.unit_name, self.unit = "", None
        self.program = process.program if process else self.unit.program if self.unit else ""
        self.flags = process.flags if process else self.unit.flags if self.unit else {}
        directory = process.directory if process else "/"
        config_file = self.flags.get("config-file") or CONFIG
        self.config_path = posixpath.normpath(posixpath.join(directory, config_file))

    @classmethod
    def find(cls, snapshot: Snapshot, settings: Settings) -> list[Engine]:
        daemons = (process for process in snapshot.processes if process.name == DAEMON)
        running = [cls(snapshot, settings, process.unit, process) for process in daemons]
        named = not {cls.name, "kind"}.isdisjoint(settings.runtimes or ())
        idle = [
            cls(snapshot, settings, name, None)
            for name in (UNIT, SNAP_UNIT)
            if _is_in_use(snapshot, name, named) and all(engine.unit_name != name for engine in running)
        ]
        return [*running, *idle]

    @property
    def serves_pods(self) -> bool:
        """Whether gpunode configures it. The snap configures itself, and a rootless daemon is its user's."""
        return not self.is_rootless and not self.is_snap

    def is_sole_user_of(self, engine: Engine) -> bool:
        is_its_own = self.serves_pods and self.snapshot.live and engine.name == "containerd"
        if not is_its_own or "kubelet.service" in self.snapshot.units:
            return False
        return not any(workload.namespace == "k8s.io" for workload in engine.workloads)

    @cached_property
    def config(self) -> DaemonConfig:
        """The daemon's configuration, with the flags of its next start."""
        flags = self.unit.flags if self.unit and _starts_dockerd(self.unit) else self.flags
        return DaemonConfig(self.snapshot, self.config_path, flags, self.snapshot.version_of(self.program))

    @property
    def socket(self) -> str:
        return str(self.live.facts.get("socket", "")) if self.live else "Docker's socket"

    @property
    def address(self) -> str:
        return f"{self.api}:/{self.process.unit if self.process else self.unit_name}"

    @property
    def live(self) -> Cri | None:
        return super().live if self.process and not self.is_rootless else None

    @property
    def is_on_standby(self) -> bool:
        socket = self.snapshot.units.get(SOCKET_UNIT)
        is_idle = self.unit is not None and self.unit.active == "inactive" and self.process is None
        return is_idle and socket is not None and socket.active == "active"

    @property
    def source(self) -> str:
        return self.config_path

    @property
    def config_inputs(self) -> list[str]:
        return [self.config_path]

    @property
    def handlers(self) -> Mapping[str, str]:
        return self.config.runtimes

    @property
    def default_handler(self) -> str:
        return self.config.default_runtime

    def edit(self, values: Mapping[toml.Key, Any], remove: tuple[str, ...] = ()) -> SetJson:
        return SetJson(self.config_path, values, remove, self._check("{}"))

    def set_handlers(self, binaries: Mapping[str, str]) -> list[Edit]:
        self.refuse_hazards()
        values: dict[toml.Key, Any] = {}
        for name, binary in binaries.items():
            entry = toml.table_at(self.config.values, (RUNTIMES, name))
            if entry.get("runtimeType"):
                raise NoSafeFixError(
                    f'The "{name}" runtime in {self.config_path} has a runtimeType, so gpunode cannot add a '
                    f'path to it. Replace the runtimeType with "path": "{binary}".'
                )
            for spelling in [key for key in entry if key.lower() == "path"] or ["path"]:
                values[RUNTIMES, name, spelling] = binary
        return [self.edit(values)]

    def set_default(self, handler: str | None) -> list[Edit]:
        self.refuse_hazards()
        if DEFAULT in self.config.flags:
            raise NoSafeFixError(
                f"{self.unit_name or DAEMON} passes --{DEFAULT}, and dockerd does not start if "
                f"{self.config_path} sets that option too. Change the flag to "
                f"--{DEFAULT}={handler or 'runc'}."
            )
        return [self.edit({(DEFAULT,): handler or "runc"})]  # A reload would not notice its removal.

    @property
    def validator(self) -> tuple[str, ...]:
        return () if self.snapshot.is_absent(self.config_path) else self._check(self.config_path)

    def _check(self, path: str) -> tuple[str, ...]:
        command = (AS_UNIT, self.unit_name) if self.unit and _starts_dockerd(self.unit) else (self.program,)
        return (*command, "--validate", "--config-file", path) if self.config.can_validate else ()

    @cached_property
    def problems(self) -> list[Problem]:
        found = self.config.problems(will_have_nvidia=bool(self.settings.default_runtime))
        # The verdict is on the file as it was read, not as a plan will leave it.
        is_as_read = self.snapshot.file(self.config_path).is_as_read
        verdict = self.snapshot.verdicts.get("/" + self.unit_name, "") if is_as_read else ""
        if verdict and not found:
            return [
                Problem(f"`dockerd --validate` says: {verdict}", f"Correct that error in {self.config_path}.")
            ]
        return found

    def restart_hazards(self) -> list[str]:
        will_be_fixed = self.settings.fixes(CONFIG_RULE) and self.snapshot.file(self.config_path).is_as_read
        remaining = (problem for problem in self.problems if not (problem.is_fixable and will_be_fixed))
        hazards = [problem.evidence for problem in remaining]
        if self.process and self.config.flags.get("config-file") != self.flags.get("config-file"):
            hazards.append(
                f"it runs with {self.config_path}, but {self.unit_name} would start it with another config "
                "file"
            )
        if self.process and self.unit and self.unit.active == "active" and self.is_down:
            error = self.snapshot.cri(self.address).error
            hazards.append(
                f"it runs but does not report its status ({error}), so gpunode could not check that it came "
                "back"
            )
        return hazards

    @property
    def unset(self) -> Mapping[str, Any]:
        values = {RUNTIMES: {}, **({} if DEFAULT in self.flags else {DEFAULT: "runc"})}
        # A reload rejects the whole of a file with such a problem, so a rollback must fix it for that long.
        return {
            "path": self.config_path,
            "values": values,
            "mends": {key[0]: value for problem in self.problems for key, value in problem.values.items()},
            "remove": [key for problem in self.problems for key in problem.remove],
        }

    @property
    def _is_in_journal(self) -> bool:
        """Whether the file's change is one of ours that this run undoes or finishes."""
        undo, interrupted = self.snapshot.undo, self.snapshot.journal.unfinished
        undone = [file.path for file in undo.files if file.differs] if undo else []
        return self.config_path in undone + (interrupted.files if interrupted else [])

    @property
    def how(self) -> How:
        live = self.live
        if live is None or any(flag in self.flags for flag in FLAGS_LOST_BY_RELOAD):
            return "restart"
        if self._is_in_journal:
            return "reload"  # The host can then spell out what `unset` holds.
        keeps_default = not self.config.values.get(DEFAULT) and live.default != self.default_handler
        keeps_nvidia = RUNTIMES not in self.config.values and any(map(is_nvidia, live.handlers))
        return "restart" if keeps_default or keeps_nvidia else "reload"

    @property
    def waiting_inputs(self) -> list[str]:
        """The inputs not yet loaded. A reload leaves no date, so the host compares file and daemon."""
        live = self.live
        if live is None or self.how == "restart" or not live.facts.get("has_loaded_its_file"):
            return super().waiting_inputs
        is_default_loaded = self.default_handler == live.default or not self._default_is_foreign(live)
        return [] if is_default_loaded else super().waiting_inputs

    def _default_is_foreign(self, live: Cri) -> bool:
        """Return whether the file's default is someone else's change, and so counts as waiting."""
        # Even if it is wanted, someone else's nvidia default may start nothing, and no rollback ends it.
        is_ours = self._is_in_journal or self.snapshot.undo is not None
        is_harmless = self.settings.default_runtime is not None and self.default_handler != NVIDIA
        return not (is_ours or is_harmless) or not {self.default_handler, live.default} <= {NVIDIA, "runc"}

    @property
    def workloads(self) -> list[Workload]:
        names = self.live.facts.get("names", {}) if self.live else {}
        updates = {identity: {"name": f"docker/{name}"} for identity, name in names.items()}
        containers = filter(is_dockers, self.snapshot.workloads)
        return [container.model_copy(update=updates.get(container.id, {})) for container in containers]

    @property
    def toolkit_users(self) -> list[Workload]:
        """The containers made with the nvidia runtime. Each keeps it, and does not start without it."""
        return [
            workload.model_copy(update={"handler": NVIDIA})
            for workload in self.workloads
            if workload.toolkit and not workload.toolkit.endswith("-hook")
        ]

    def _restart_impact(self, unit: Unit) -> list[Edit]:
        # The daemon that stops must leave the containers, and the one that starts must take them over.
        are_left = self.live is None or self.live.facts.get("live-restore")
        if (are_left and self.config.has_live_restore) or (self.live is None and not self.workloads):
            return super()._restart_impact(unit)
        others = [name for name in unit.restarts_with_it if name not in kubernetes.KUBELET_UNITS]
        flags = [f"--{flag.rstrip('+')}" for flag in FLAGS_LOST_BY_RELOAD if flag in self.flags]
        keeps = f"keep the settings that were removed from {self.config_path}"
        why = f"drop {' and '.join(flags)}" if flags else keeps
        no_reload = f"A reload of Docker would {why}" if self.live else "Docker is down"
        cause = f"{no_reload}, and with live-restore off, restarting {self.unit_name} stops its containers"
        return [Disruption(self.unit_name, cause, (*self.workload_names, *others))]


def _starts_dockerd(unit: Unit) -> bool:
    return posixpath.basename(unit.program) == DAEMON


def _is_in_use(snapshot: Snapshot, name: str, named: bool) -> bool:
    unit = snapshot.units.get(name)
    if not snapshot.live:
        has_snap = SNAP_UNIT in snapshot.units or any(map(snapshot.change_times.get, SNAP_DIRECTORIES))
        if name == SNAP_UNIT:
            return has_snap
        # Beside the snap, which never reads it, a daemon.json is no sign of a native Docker.
        return unit is not None or (not has_snap and (named or not snapshot.is_absent(CONFIG)))
    if unit is None or (name == UNIT and not _starts_dockerd(unit)):
        return False
    socket = snapshot.units.get(SOCKET_UNIT) if name == UNIT else None
    return named or unit.enabled or unit.meant_to_run or (socket is not None and socket.meant_to_run)
