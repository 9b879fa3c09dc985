"""MicroK8s. It renders containerd's file from a template at each start, so the template is edited."""

import posixpath
import re
from functools import cached_property

from gpunode.errors import BadFileError
from gpunode.model import microk8s_template
from gpunode.model.edits import Edit, NoSafeFixError, SetToml
from gpunode.model.engine import Engine
from gpunode.model.engines.containerd.embedded import Embedded, with_texts
from gpunode.model.engines.containerd.engine import DEFAULT_NAME, IMPORTS, Containerd
from gpunode.model.microk8s_template import DEFAULT_RUNTIME, SNAP, SNAP_DATA, SetInTemplate
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot, from_wire
from gpunode.model.snapshot.reads import PrefetchHint, Reads
from gpunode.model.toolkit import install as toolkit

UNIT = "snap.microk8s.daemon-containerd.service"
SNAP_COMMON = "/var/snap/microk8s/common"
SOCKET = f"{SNAP_COMMON}/run/containerd.sock"
ARGS = f"{SNAP_DATA}/args"
TEMPLATE, GENERATED = f"{ARGS}/containerd-template.toml", f"{ARGS}/containerd.toml"
FLAGS, ENVIRONMENT, KUBELET_FLAGS = f"{ARGS}/containerd", f"{ARGS}/containerd-env", f"{ARGS}/kubelet"
UNEDITED = f"{ARGS}/ctr"  # When this file has a new ctime, so has every file beside it.
WORKER_LOCK = f"{SNAP_DATA}/var/lock/clustered.lock"
MEMBERS = f"{SNAP_DATA}/var/kubernetes/backend/cluster.yaml"
# Fedora and Arch mount snaps in the second place.
MANIFESTS = (f"{SNAP}/meta/snap.yaml", f"/var/lib/snapd{SNAP}/meta/snap.yaml")
PREDEFINED_HANDLER = "nvidia-container-runtime"
STRICT_REMEDY = "Install MicroK8s from a channel without -strict, with --classic."

_GENERATED_IN_ANY_REVISION = re.compile(r"/var/snap/microk8s/[^/]+/args/containerd\.toml")


class MicroK8s(Embedded):
    name = "microk8s"
    reads = Reads(
        paths=(
            # SNAP_DATA is read for its link, which names the revision.
            *(("file", path) for path in (SNAP_DATA, TEMPLATE, GENERATED, FLAGS, KUBELET_FLAGS, MEMBERS)),
            *(("file", path) for path in MANIFESTS),
            *(("stamp", path) for path in (ENVIRONMENT, UNEDITED, WORKER_LOCK)),
            ("socket", SOCKET),
        ),
        units=(UNIT,),
        variables=("PATH", *toolkit.CONFIG_VARIABLES),
        prefetch=(
            IMPORTS,
            PrefetchHint(
                IMPORTS.pattern, (("file", SNAP_DATA + "{}"),), each=r"""\$\{SNAP_DATA\}([^"'\n]+)"""
            ),
            *toolkit.PREFETCH_HINTS,
        ),
    )

    @classmethod
    def find(cls, snapshot: Snapshot, settings: Settings) -> list[Engine]:
        unit, named = snapshot.units.get(UNIT), cls.name in (settings.runtimes or ())
        if snapshot.live:
            is_in_use = unit is not None and (named or unit.enabled or unit.meant_to_run)
        else:
            is_in_use = not snapshot.is_absent(TEMPLATE)  # The snap's install hook brings it.
        return [cls(snapshot, settings, UNIT)] if is_in_use else []

    def _path_flag(self, file: str, *names: str) -> str:
        """Return the path that a flag has in a file of arguments, expanded as the shell would."""
        text = re.sub(r"(?m)(?:^|\s)#.*", "", self.snapshot.text(file) or "")
        given = re.findall(rf"(?:^|\s)--?(?:{'|'.join(names)})(?:=|\s+)(\S+)", text)
        value = re.sub("[\"']", "", "".join(given[-1:])).removeprefix("unix://")
        for name, directory in (("SNAP_DATA", SNAP_DATA), ("SNAP_COMMON", SNAP_COMMON), ("SNAP", SNAP)):
            value = re.sub(rf"\$(?:\{{{name}\}}|{name}\b)", directory, value)
        # A snap's service works in its data directory.
        return value and posixpath.normpath(posixpath.join(SNAP_DATA, value))

    @cached_property
    def socket(self) -> str:
        return self._path_flag(FLAGS, "address", "a") or SOCKET

    @cached_property
    def _config_flag(self) -> str:
        return self._path_flag(FLAGS, "config", "c") or GENERATED

    def _in_revision(self, path: str) -> str:
        """Return the path with `current`, the link that a refresh repoints, resolved."""
        revision = self.snapshot.files[SNAP_DATA].link or "current"
        return path.replace(SNAP_DATA, posixpath.join(posixpath.dirname(SNAP_DATA), revision), 1)

    @property
    def _generated_names(self) -> tuple[str, str]:
        return GENERATED, self._in_revision(GENERATED)

    @property
    def _uses_template(self) -> bool:
        return self._config_flag in self._generated_names

    @property
    def generated(self) -> str | None:
        return GENERATED if self._uses_template else None

    @property
    def _template(self) -> str:
        template = self.snapshot.text(TEMPLATE)
        if template is None:
            reason = f"it is missing, so containerd cannot start; {SNAP}/default-args has the original"
            raise BadFileError(reason, path=TEMPLATE)
        return template

    @cached_property
    def containerd(self) -> Containerd:
        if not self._uses_template:
            return Containerd(self.snapshot, self.settings, "", self.started_on(self._config_flag))
        # A template that was made by `config dump` imports its own result, which adds nothing.
        texts = dict.fromkeys(self._generated_names, "")
        texts[TEMPLATE] = microk8s_template.render(self._template)
        return Containerd(with_texts(self.snapshot, texts), self.settings, "", self.started_on(TEMPLATE))

    @property
    def serves_pods(self) -> bool:
        endpoint = self._path_flag(KUBELET_FLAGS, "container-runtime-endpoint")
        return endpoint in ("", self.socket) and self.containerd.serves_pods

    @property
    def is_strict(self) -> bool:
        manifests = (self.snapshot.text(path) or "" for path in MANIFESTS)
        return any(re.search(r"""(?m)^confinement:\s*["']?strict\b""", text) for text in manifests)

    @property
    def is_server(self) -> bool:
        return self.snapshot.changed_at(WORKER_LOCK) is None

    @property
    def has_no_peer(self) -> bool:
        """Whether dqlite's own list of members has only one entry."""
        return len(re.findall(r"(?m)^[- ]*Address:", self.snapshot.text(MEMBERS) or "")) == 1

    def place(self, edit: SetToml) -> list[Edit]:
        if self.is_strict:
            raise NoSafeFixError(f"A strictly confined containerd cannot run the toolkit. {STRICT_REMEDY}")
        if _GENERATED_IN_ANY_REVISION.fullmatch(edit.path):
            raise NoSafeFixError(
                f"The settings come from {edit.path}, which MicroK8s generated for another revision. "
                f"Remove that path from {TEMPLATE} and {FLAGS}."
            )
        if edit.path != TEMPLATE or not self._uses_template:
            return [edit]
        values = {
            key: DEFAULT_RUNTIME if (key[-2:], value) == (DEFAULT_NAME, "runc") else value
            for key, value in edit.values.items()
        }
        return [SetInTemplate(TEMPLATE, values, validator=edit.validator if self._can_be_checked else ())]

    @property
    def _can_be_checked(self) -> bool:
        return not self._uses_template or microk8s_template.can_be_checked_unrendered(self._template)

    @property
    def validator(self) -> tuple[str, ...]:
        return self.containerd.validator if self._can_be_checked else ()

    @property
    def config_inputs(self) -> list[str]:
        read = [path for path in self.containerd.config_inputs if path not in self._generated_names]
        return [*read, FLAGS, ENVIRONMENT]

    @property
    def inputs(self) -> list[str]:
        """The inputs, less the unit's program: an upgrade of snapd's launcher means nothing to containerd."""
        return [path for path in super().inputs if self.unit is None or path != self.unit.program]

    @property
    def waiting_inputs(self) -> list[str]:
        return [path for path in super().waiting_inputs if not self._was_only_touched(path)]

    def _was_only_touched(self, path: str) -> bool:
        """Return whether only the file's change time is new."""
        # After each install and refresh, with containerd up, the snap's hook runs chmod on all of args/.
        if path == TEMPLATE:
            # While a revert is planned, the snapshot's files are those that it will leave.
            undone = self.snapshot.undo.files if self.snapshot.undo else []
            now = next((from_wire(file.now) for file in undone if file.path == TEMPLATE), None)
            return microk8s_template.is_source_of(now or self._template, self.snapshot.text(GENERATED) or "")
        sweep, changed = self.snapshot.changed_at(UNEDITED) or 0, self.changed_at(path)
        written = self.rehearsal.modified.get(path, 0)
        is_since_start = self.unit is not None and sweep > (self.unit.started or 0) >= written
        return path.startswith(ARGS + "/") and is_since_start and abs(changed - sweep) < 1

    def restart_hazards(self) -> list[str]:
        running = posixpath.join(self.process.directory, self.process.flags["config"]) if self.process else ""
        planned = self._in_revision(self._config_flag)
        if running and self._in_revision(posixpath.normpath(running)) != planned:
            return [f"it runs with {running}, but would start with {planned}"]
        return super().restart_hazards()
