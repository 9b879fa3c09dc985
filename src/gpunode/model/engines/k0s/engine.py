"""k0s, worker or controller. It watches its drop-ins, and restarts its containerd for them itself."""

import dataclasses
import posixpath
import re
from functools import cached_property

from packaging.version import Version

from gpunode.formats import templates, toml, toml_edit
from gpunode.model import kubernetes
from gpunode.model.edits import Edit, How, NoSafeFixError, Notice, ReloadSystemd, SetText, SetToml
from gpunode.model.engine import CRI_TABLES, Engine, is_nvidia
from gpunode.model.engines import own_lines
from gpunode.model.engines.containerd.config import ConfigFile, Layer, load_files
from gpunode.model.engines.containerd.embedded import Embedded, with_texts
from gpunode.model.engines.containerd.engine import DEFAULT_NAME, IMPORTS, Containerd
from gpunode.model.engines.k0s import config
from gpunode.model.engines.k0s.config import DIRECTORY, DROP_INS, MARKER, MERGED, OUR_DROP_IN, ROOT
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Process, Snapshot, Unit
from gpunode.model.snapshot.reads import PrefetchHint, Reads
from gpunode.model.snapshot.recognition import own_text
from gpunode.model.toolkit import install as toolkit
from gpunode.onhost.journal import k0s_upgrade

WORKER, CONTROLLER = UNITS = ("k0sworker.service", "k0scontroller.service")
CONTROLLER_VERBS = ("controller", "server")
CLUSTER_CONFIG = "/etc/k0s/k0s.yaml"
DATA_DIR = "/var/lib/k0s"
SOCKET = "/run/k0s/containerd.sock"
PID_FILE = "/run/k0s/containerd.pid"  # Written at each start of containerd.
# Any name that comes or goes in the directory costs a restart. Scratch files stay out of a listed pattern.
SCRATCH_FILES = f"{DIRECTORY}/.*.gpunode-*"
SWITCHES = ("enable-worker", "single")  # A bare one may be followed by the join token.
UPGRADE_RISK = f"k0s 1.36 does not start with the version 2 drop-in that this k0s needs, {OUR_DROP_IN}."
UPGRADE_REMEDY = "When you upgrade k0s, run `gpunode apply` as soon as the new release is installed."
UPGRADE_STEP = "/etc/systemd/system/{}.d/50-gpunode.conf"


class K0s(Embedded):
    name = "k0s"
    socket = SOCKET
    _may_watch = True
    reads = Reads(
        paths=(
            *(("file", path) for path in (ROOT, DROP_INS, OUR_DROP_IN, SCRATCH_FILES)),
            *(("file", UPGRADE_STEP.format(unit)) for unit in UNITS),
            ("stamp", PID_FILE),
            ("stamp", CLUSTER_CONFIG),
            ("socket", SOCKET),
        ),
        units=UNITS,
        processes="k0s",
        flags=("config", "c", "data-dir", "cri-socket"),
        unshown=SWITCHES,
        variables=("PATH", *toolkit.CONFIG_VARIABLES),
        versions=("k0s version",),
        prefetch=(
            PrefetchHint(r"(?m)^(?:config|c)=(/.+)$", (("stamp", "{}"),)),
            IMPORTS,
            *toolkit.PREFETCH_HINTS,
        ),
    )

    @classmethod
    def find(cls, snapshot: Snapshot, settings: Settings) -> list[Engine]:
        named = cls.name in (settings.runtimes or ())
        main = {process.pid for process in snapshot.processes if process.name == cls.name}
        installed = {
            name: unit for name, unit in snapshot.units.items() if name in UNITS or unit.main_pid in main
        }
        # With no unit of its own it is still reported on, but not restarted through someone else's.
        names = (
            [name for name, unit in installed.items() if unit.meant_to_run]
            or ["" for process in snapshot.processes if process.flags.get("config") == ROOT][:1]
            or [name for name, unit in installed.items() if unit.enabled or named or not snapshot.live]
        )
        if not names and not snapshot.live:
            has_files = not snapshot.is_absent(ROOT) or snapshot.listings[DROP_INS].paths
            names = [WORKER] if named or has_files else []
        engines = [cls(snapshot, settings, name) for name in names]
        # Where a controller and a worker share a host, both count: one as a server, one for its pods.
        with_pods = [engine for engine in engines if engine._runs_containerd]
        return [*with_pods[:1], *(engine for engine in engines if not engine._runs_containerd)]

    @cached_property
    def _main_process(self) -> Process | None:
        running = (process for process in self.snapshot.processes if process.name == self.name)
        return next((process for process in running if self.unit and process.pid == self.unit.main_pid), None)

    @cached_property
    def _command(self) -> Unit | Process | None:
        """The source of k0s's flags: the unit, or the process if the unit runs a script that hides them."""
        is_direct = self.unit is not None and posixpath.basename(self.unit.program) == self.name
        return self.unit if is_direct else self._main_process or self.unit

    def _flag(self, *names: str) -> str:
        flags = self._command.flags if self._command else {}
        return next((flags[name] for name in names if name in flags), "")

    def _is_on(self, switch: str) -> bool:
        return self._command is not None and self._command.flags.get(switch, "false") != "false"

    @property
    def is_server(self) -> bool:
        has_verb = self.unit is not None and self.unit.verb in CONTROLLER_VERBS
        return has_verb or self.unit_name == CONTROLLER or any(map(self._is_on, SWITCHES))

    @property
    def has_no_peer(self) -> bool:
        return self._is_on("single")

    @property
    def _runs_containerd(self) -> bool:
        return (not self.is_server or any(map(self._is_on, SWITCHES))) and not self._flag("cri-socket")

    @property
    def serves_pods(self) -> bool:
        return self._runs_containerd and self.containerd.serves_pods

    @cached_property
    def release(self) -> Version | None:
        """The release of the program on disk, which the next start runs."""
        said = self.snapshot.versions.get(self._command.program, "") if self._command else ""
        number = re.match(r"v(\d+\.\d+\.\d+)", said)
        return Version(number[1]) if number else None

    @cached_property
    def is_managed(self) -> bool:
        """Whether k0s writes containerd's root file itself, as it does while that file has its marker."""
        return config.is_managed(self.snapshot.text(ROOT), self.release)

    @cached_property
    def upgrade_step(self) -> SetText | None:
        """The unit's drop-in that converts ours for whichever k0s starts. None where there is no unit."""
        program = self._command.program if self._command else ""
        is_k0s = re.fullmatch(r"(/[\w.+-]+)*/k0s", program)
        if self.unit is None or self.unit_name not in UNITS or not is_k0s:
            return None
        tables = {"old_table": CRI_TABLES[2][1], "new_table": CRI_TABLES[3][1]}
        text = templates.render(
            "k0s-upgrade.conf", self.settings.templates, program=program, drop_in=OUR_DROP_IN, **tables
        )
        return SetText(UPGRADE_STEP.format(self.unit_name), text)

    @property
    def has_upgrade_step(self) -> bool:
        step = self.upgrade_step
        file = self.snapshot.files.get(step.path) if step else None
        if not step or not file or file.error:
            return False
        return own_text(self.snapshot, step.path, step.text or "") == step.text

    def add_upgrade_step(self) -> list[Edit]:
        if self.upgrade_step is None or self.has_upgrade_step:
            return []
        return [self.upgrade_step, ReloadSystemd()] if self.snapshot.live else [self.upgrade_step]

    @cached_property
    def _next_start_text(self) -> str | None:
        """Our drop-in as the upgrade step will leave it, if that differs from what it is now."""
        if not (self.release and self.has_upgrade_step) or (self.unit and self.unit.needs_reload):
            return None
        text = self.snapshot.text(OUR_DROP_IN) or ""
        converted = k0s_upgrade.converted(text, 3 if self.release >= config.FIRST_WITH_V3 else 2)
        return None if converted == text else converted

    @cached_property
    def _at_next_start(self) -> Snapshot:
        text = self._next_start_text
        return with_texts(self.snapshot, {OUR_DROP_IN: text}) if text else self.snapshot

    @cached_property
    def drop_ins(self) -> list[ConfigFile]:
        view = with_texts(self._at_next_start, {ROOT: "", MERGED: ""})
        return [load_files(view, path)[0] for path in self.snapshot.glob(DROP_INS)]

    @cached_property
    def dialect(self) -> int | None:
        """The config version of the drop-ins, or None if nothing shows it."""
        if self.release:
            return 3 if self.release >= config.FIRST_WITH_V3 else 2
        if not self.is_managed:
            return None
        if generated := config.version_in(self.snapshot.text(ROOT) or ""):
            return generated
        used = {version for file in self.drop_ins for version in {file.version, *config.dialects_of(file)}}
        return next(iter(used & {2, 3})) if len(used & {2, 3}) == 1 else None

    @cached_property
    def containerd(self) -> Containerd:
        if not self.is_managed:
            return Containerd(self.snapshot, self.settings, "", self.started_on(ROOT))
        dialect = self.dialect or 2
        return config.ManagedContainerd(self._at_next_start, self.settings, self.started_on(ROOT), dialect)

    @property
    def source(self) -> str:
        return f"the drop-ins in {DIRECTORY}" if self.is_managed else super().source

    @property
    def generated(self) -> str | None:
        return ROOT if self.is_managed else None

    def place(self, edit: SetToml) -> list[Edit]:
        if edit.path == MERGED:
            raise NoSafeFixError(
                f"{ROOT} imports {MERGED}, which k0s no longer writes and a reboot removes. "
                f"Copy its settings into {ROOT}, or remove {ROOT} and restart {self.unit_name}."
            )
        if not self.is_managed:
            return [edit]
        if self.dialect is None:
            raise NoSafeFixError(
                f"gpunode cannot tell which config version this k0s needs in drop-ins. In {ROOT}, put the "
                f'lines "{MARKER}" and "version = 3" ("version = 2" for k0s before 1.36). k0s replaces that '
                "file when it starts."
            )
        if edit.values.get(("version",), self.dialect) != self.dialect:
            raise NoSafeFixError(
                f"This k0s accepts only drop-ins of version {self.dialect}. Remove the setting that asks "
                "for another version."
            )
        if self._only_appends_drop_ins and (*CRI_TABLES[2], *DEFAULT_NAME) in edit.values:
            raise NoSafeFixError(
                f"k0s {self.release} lets no drop-in change the default runtime. Upgrade k0s."
            )
        if edit.path != OUR_DROP_IN:
            return [edit]
        if self.our_drop_in_is_outdated:
            raise NoSafeFixError(
                f"{OUR_DROP_IN} has the wrong config version for this k0s. Convert it to version "
                f"{self.dialect} first (see k0s-dropin-rejected)."
            )
        if self._next_start_text:
            raise NoSafeFixError(
                "The k0s release has changed, but gpunode's drop-in is converted only at the next start. "
                f"Restart {self.unit_name} first."
            )
        seeded: Edit = dataclasses.replace(edit, seed=config.seed(self.dialect, self.settings.templates))
        if self.dialect != 2 or not self.snapshot.is_absent(OUR_DROP_IN):
            return [seeded]
        if self.upgrade_step:
            return [seeded, *self.add_upgrade_step()]
        return [seeded, Notice(f"{UPGRADE_RISK} {UPGRADE_REMEDY}")]

    @property
    def _only_appends_drop_ins(self) -> bool:
        """Whether this k0s appends drop-ins, so that a table which it declares too is invalid."""
        release = self.release
        return release is not None and (
            release < Version("1.27.5") or Version("1.28") <= release < Version("1.28.2")
        )

    @cached_property
    def rejected_drop_ins(self) -> dict[str, str]:
        """The drop-ins that k0s rejects, with the reasons. From 1.36 it checks even unimported ones."""
        if self.dialect is None or (self.dialect == 2 and not self.is_managed):
            return {}
        return {file.path: why for file in self.drop_ins if (why := config.rejection(file, self.dialect))}

    @property
    def our_drop_in_is_outdated(self) -> bool:
        return OUR_DROP_IN in self.rejected_drop_ins

    def convert_our_drop_in(self) -> list[Edit]:
        """Convert our drop-in to this k0s's version. Only the runtimes' keys are the same in both."""
        (file,) = (drop_in for drop_in in self.drop_ins if drop_in.path == OUR_DROP_IN)
        new = self.dialect or 2
        old = Layer(file, 2 if new == 3 else 3)
        text = self.snapshot.text(OUR_DROP_IN) or ""
        # What `gpu_containerd_config` wrote is moved to its new table by that setting's rule.
        known = {("version",), *own_lines.own_values(OUR_DROP_IN, text)}
        values = {key[len(old.key) :]: value for key, value in toml.leaves(file.data) if key not in known}
        ours = {key: value for key, value in toml.leaves(old.table) if (*old.key, *key) not in known}
        if values != ours or any(key != DEFAULT_NAME and key[1:2] != ("runtimes",) for key in ours):
            raise NoSafeFixError(
                f"{OUR_DROP_IN} holds settings that gpunode did not write. Convert it by hand."
            )
        text = toml_edit.set_values(text.replace(old.key[1], CRI_TABLES[new][1]), {("version",): new})
        then = K0s(with_texts(self.snapshot, {OUR_DROP_IN: text}), self.settings, self.unit_name)
        return [SetText(OUR_DROP_IN, text), *then.activate({})]

    def without_watcher(self) -> "K0s":
        """Return this engine, to be restarted. Only a change of handlers shows that the watcher has acted."""
        engine = K0s(self.snapshot, self.settings, self.unit_name)
        engine._may_watch = False
        return engine

    @property
    def how(self) -> How:
        return "watch" if self._may_watch and self._is_watching and self._watcher_will_see_it else "restart"

    @property
    def _is_watching(self) -> bool:
        if not self.is_managed or self.live is None:
            return False
        if config.version_in(self.snapshot.text(ROOT) or "") != self.dialect:
            return False  # The k0s that runs is not the one on the disk.
        directory, loaded = self.snapshot.changed_at(DIRECTORY), self.snapshot.changed_at(PID_FILE)
        # A watch is lost with its directory, or never set for want of inotify instances.
        return directory is not None and loaded is not None and directory <= loaded

    @property
    def _watcher_will_see_it(self) -> bool:
        """Whether a file will change in the watched directory itself. A link's target does not count."""
        paths = [layer.file.path for layer in self.containerd.config.layers if layer.file.path != ROOT]
        if any(posixpath.dirname(path) != DIRECTORY or self.snapshot.file(path).link for path in paths):
            return False
        if undo := self.snapshot.undo:
            return any(file.differs and posixpath.dirname(file.path) == DIRECTORY for file in undo.files)
        return self._runs_as_written

    @property
    def _runs_as_written(self) -> bool:
        """Whether containerd runs as its files say."""
        # If not, a fix may have no file to change, or a change no effect to wait for.
        live = self.live
        if live is None or live.default != self.default_handler:
            return False
        running = {name: handler for name, handler in live.handlers.items() if is_nvidia(name)}
        written = {name: binary for name, binary in self.handlers.items() if is_nvidia(name)}
        shims = (shim for name in running for shim in (running[name].shim, self.containerd.shim_of(name)))
        has_binaries = written == {name: handler.binary for name, handler in running.items()}
        return has_binaries and all(map(self.containerd.has_shim, shims))

    @property
    def config_inputs(self) -> list[str]:
        if not self.is_managed:
            return self.containerd.config_inputs
        # From 1.36 the watcher no longer writes the root file anew, so containerd gets any edit of it.
        files = self.containerd.config.files[0 if self.dialect == 3 and self.how == "watch" else 1 :]
        return [*(file.path for file in files), DIRECTORY, OUR_DROP_IN]

    @property
    def inputs(self) -> list[str]:
        if not self.is_server or self.how != "restart":
            return super().inputs
        given = self._flag("config", "c")
        return [*super().inputs, posixpath.normpath(posixpath.join("/", given or CLUSTER_CONFIG))]

    @property
    def waiting_inputs(self) -> list[str]:
        """The inputs not yet loaded. containerd starts more often than k0s, and a watcher loads drop-ins."""
        loaded, is_watched = self.snapshot.changed_at(PID_FILE) or 0, self.how == "watch"

        def is_loaded(path: str) -> bool:
            if is_watched and DIRECTORY in (path, posixpath.dirname(path)):
                return True
            return path in self.config_inputs and self.changed_at(path) <= loaded

        return [path for path in super().waiting_inputs if not is_loaded(path)]

    @property
    def validator(self) -> tuple[str, ...]:
        """The command that checks the root file. A managed file is not yet what containerd will get."""
        return () if self.is_managed else self.containerd.validator

    def restart_notices(self) -> list[Edit]:
        if self.how == "watch":
            return [
                Notice(
                    "k0s restarts its containerd to load this change, so no pod starts for about 5 seconds."
                )
            ]
        pause = kubernetes.api_pause(self.snapshot, self.unit_name, self.has_no_peer)
        return [Notice(pause)] if self.is_server else []

    def restart_hazards(self) -> list[str]:
        hazards = [f"it rejects {path}, which {why}" for path, why in self.rejected_drop_ins.items()]
        if process := self._main_process:
            now = posixpath.normpath(process.flags.get("data-dir") or DATA_DIR)
            then = posixpath.normpath(self._flag("data-dir") or DATA_DIR)
            if now != then:
                hazards.append(f"it runs on the data-dir {now}, but {self.unit_name} would give it {then}")
        return [*hazards, *super().restart_hazards()]
