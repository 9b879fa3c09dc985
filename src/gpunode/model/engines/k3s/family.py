"""k3s, and RKE2, which is built on it.

They write containerd's file at each start, so only their inputs are edited.
"""

import contextlib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from gpunode.errors import FileError
from gpunode.formats import templates
from gpunode.model import kubernetes
from gpunode.model.edits import Disruption, Edit, NoSafeFixError, Notice, SetText
from gpunode.model.engine import NVIDIA, Engine, default_belongs_to_operator, is_nvidia, runs_toolkit
from gpunode.model.engines.k3s import template_content as content
from gpunode.model.engines.k3s import template_reset
from gpunode.model.engines.k3s.installs import reads_of
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.engines.k3s.template_actions import Facts
from gpunode.model.engines.k3s.template_edits import TemplateEdit, with_handlers, with_value
from gpunode.model.toolkit import install as toolkit

TEMPLATE_RULE = "k3s-template-broken"
ETCD = "server/db/etcd"
# With none of these, a server keeps its data in SQLite, which no second server can share.
SHARED_STORE = (
    "cluster-init",
    "server",
    "datastore-endpoint",
    "K3S_CLUSTER_INIT",
    "K3S_URL",
    "K3S_DATASTORE_ENDPOINT",
)


@dataclass(frozen=True)
class Reset:
    edits: list[Edit]
    then: "K3sFamily"  # The engine once its template is reset.
    default: str | None  # The default runtime that moves out of the template.


class K3sFamily(K3sState):
    _is_reset = False

    def set_handlers(self, binaries: Mapping[str, str]) -> list[Edit]:
        if reset := self.due_reset:
            lacking = {name: path for name, path in binaries.items() if reset.then.handlers.get(name) != path}
            return [*reset.edits, *reset.then.set_handlers(lacking)]
        return [edit for name, binary in binaries.items() for edit in self._set_handler(name, binary)]

    def _set_handler(self, name: str, binary: str) -> list[Edit]:
        template, path = self.template, self.template_path
        if name in self.imports.handlers:
            return [self.imports.repoint(name, binary)]
        self._refuse_replacing_import(f'Add the "{name}" runtime to that file')
        if name in template.users_handlers:
            key = (*template.runtimes_key, name, "options", "BinaryName")
            return [TemplateEdit(self.template_path, change=partial(with_value, key, binary))]
        if self.imports.our_directory and name not in template.our_handlers:
            return self.imports.add_handler(name, binary)
        if template.lists_detected and name in self.detected:
            raise NoSafeFixError(
                f"{self.title} finds {self.detected[name]} first, and would not use {binary}. Remove the "
                "copy of the toolkit that you do not want."
            )
        if self.operator_writes_template:
            raise NoSafeFixError(
                f"The GPU Operator writes {path}, so gpunode does not edit it. Run "
                f"`gpunode explain {TEMPLATE_RULE}` to see how to repair the template."
            )
        if template.extends_base and not self.release.has_base_template:
            raise NoSafeFixError(
                f"{self.title} {self.release.version} has no base template to extend. Upgrade {self.title}."
            )
        if not template.extends_base and "runc" not in template.users_handlers:
            raise NoSafeFixError(
                f"{path} neither extends the base of {self.title} nor declares runc. "
                'Begin it with {{ template "base" . }} and keep only your additions.'
            )
        return [self.handlers_edit({name: binary})]

    def handlers_edit(self, binaries: Mapping[str, str]) -> TemplateEdit:
        """Return the edit that writes our block anew, with these handlers beside those that it has."""
        folder = self.settings.templates
        change = partial(with_handlers, binaries, folder=folder)
        return TemplateEdit(self.template_path, change=change, folder=folder)

    def _refuse_replacing_import(self, remedy: str) -> None:
        if path := self.imports.replacing_file:
            raise NoSafeFixError(f"On containerd 1.x, {path} replaces all other CRI settings. {remedy}.")

    def set_default(self, handler: str | None) -> list[Edit]:
        if reset := self.due_reset:
            return [*reset.edits, *reset.then.set_default(handler)]
        template, imports = self.template, self.imports
        if "default" in self.legacy_runtimes:
            raise NoSafeFixError(
                f"The deprecated default_runtime table in {self.source} overrides every other default. "
                "Remove that table."
            )
        if handler is None and runs_toolkit("runc", binary := self.handlers.get("runc", "")):
            raise NoSafeFixError(
                f"The runc runtime runs {binary}. Remove that BinaryName from {self.source}."
            )
        if handler in self.detected and content.loop_lacks_cgroup_driver(template):
            raise NoSafeFixError(
                f"{self.template_path} would put every pod on another cgroup driver than runc's. "
                f"{content.CGROUP_REMEDY}."
            )
        if imports.default:
            return imports.set_default(handler) + ([] if handler else self._unset_default_option())
        self._refuse_replacing_import("Set default_runtime_name in that file")
        if self.operator_writes_template:
            raise default_belongs_to_operator(self.template_path, handler)
        if template.fixed_default or not template.follows_default_runtime:
            change = partial(with_value, template.default_key, handler or "runc")
            return [TemplateEdit(self.template_path, change=change, folder=self.settings.templates)]
        if handler is None:
            return self._unset_default_option()
        if handler not in self.detected and imports.our_directory:
            return imports.set_default(handler)
        return self._set_default_option(handler)

    def _defaults_set_elsewhere(self) -> list[tuple[str, str]]:
        return [place for place in self.options.places("default-runtime") if place[0] != self.options.drop_in]

    def _unset_default_option(self) -> list[Edit]:
        for where, name in self._defaults_set_elsewhere()[-1:]:
            if is_nvidia(name):
                self._refuse_stronger_default(where)
                text = templates.render("k3s-default-runtime.yaml", self.settings.templates, handler="")
                return [SetText(self.options.drop_in, text)]
        return [SetText(self.options.drop_in, None)]

    def _refuse_stronger_default(self, where: str) -> None:
        if self.options.beats_our_drop_in(where):
            raise NoSafeFixError(
                f"default-runtime is set in {where}, which overrides gpunode's drop-in. Change "
                "default-runtime there."
            )

    def _set_default_option(self, handler: str) -> list[Edit]:
        options = self.options
        if not self.release.has_default_runtime:
            raise NoSafeFixError(
                f"{self.title} {self.release.version} has no default-runtime option. Upgrade {self.title}."
            )
        for where, _ in self._defaults_set_elsewhere()[-1:]:
            self._refuse_stronger_default(where)
        if handler not in self.detected:
            raise NoSafeFixError(
                f"{self.title} would not start, because its default must be a runtime that it detects in "
                f"{', '.join(self.search_directories)}. Install the toolkit in one of those directories."
            )
        twice_without_it = self.template.declared_twice(Facts([], has_default=False))
        if self.template.declared_twice(Facts([], has_default=True)) != twice_without_it:
            raise NoSafeFixError(
                f"With default-runtime set, the base template and {self.template_path} would both declare "
                "the containerd table. Set default_runtime_name in that table of your template instead."
            )
        text = templates.render("k3s-default-runtime.yaml", self.settings.templates, handler=handler)
        return [SetText(options.drop_in, text), *self._operator_notice()]

    def _operator_notice(self) -> list[Edit]:
        binary = self.detected.get(NVIDIA, "")
        text = (
            f"{self.title} does not start without its default runtime, and {binary} goes away with the "
            "GPU Operator. Apply gpu_default_runtime=false before you remove the Operator."
        )
        return [Notice(text)] if posixpath.dirname(binary) == toolkit.OPERATOR_DIRECTORY else []

    def restart_notices(self) -> list[Edit]:
        has_default = self.options.value("default-runtime") == NVIDIA
        notices = self._operator_notice()
        if not has_default or self.settings.default_runtime is False:
            notices = []
        risks = (f"{self.unit_name} may not come back from a restart: {doubt}" for doubt in self.doubts)
        return [*notices, *(Disruption(self.unit_name, risk, disrupts_workloads=False) for risk in risks)]

    def takeover_impact(self, now: Engine) -> list[Edit]:
        return template_reset.impact_of_switch(now, self) if isinstance(now, K3sState) else []

    def reset_template(self, drops_a_copy: bool = False) -> Reset:
        """Reset the template: drop what k3s gives by itself, and keep what the template achieved."""
        steps = template_reset.steps(self, drops_a_copy)
        then = type(self)(template_reset.snapshot_after(self, steps), self.settings, self.unit_name)
        then._is_reset = True
        template_reset.refuse_side_effects(self, then)
        default = template_reset.default_to_keep(self, then)
        edits = [*steps, *then.set_handlers(template_reset.handlers_to_keep(self, then))]
        edits += then.set_default(default) if default else template_reset.default_notice(self, then)
        return Reset([*edits, *template_reset.drop_in_notice(self, then)], then, default)

    @cached_property
    def due_reset(self) -> Reset | None:
        """The reset of the template, if one is due. Other fixes build on it, and so include it."""
        drops_a_copy = TEMPLATE_RULE in self.settings.fix
        with contextlib.suppress(NoSafeFixError, FileError):
            is_wanted = not self._is_reset and self.settings.fixes(TEMPLATE_RULE)
            if is_wanted and template_reset.steps(self, drops_a_copy):
                return self.reset_template(drops_a_copy)
        return None

    def activate(self, handlers: Mapping[str, str], default: str | None = None) -> list[Edit]:
        if self.template_hazards() and (reset := self.due_reset):
            return [*reset.edits, *reset.then.activate(handlers, default)]
        return super().activate(handlers, default)


class K3s(K3sFamily):
    name = "k3s"
    units = ("k3s.service", "k3s-agent.service")
    start_seconds = 300
    current_binaries = "data/current/bin"
    reads = reads_of(name, units, timed=(ETCD, current_binaries), unshown=SHARED_STORE)

    @property
    def serves_pods(self) -> bool:
        return super().serves_pods and not self.options.is_on("docker")

    @property
    def has_no_peer(self) -> bool:
        variables = self.unit.environment if self.unit else {}
        is_shared = self.options.places(*SHARED_STORE) or any(name in variables for name in SHARED_STORE)
        return not is_shared and self.snapshot.changed_at(f"{self.options.data_dir}/{ETCD}") is None

    def restart_notices(self) -> list[Edit]:
        pause = kubernetes.api_pause(self.snapshot, self.unit_name, self.has_no_peer)
        return [*([Notice(pause)] if self.is_server else []), *super().restart_notices()]


class Rke2(K3sFamily):
    """Any server may have peers: it always runs etcd, and the first one's files never show who joined."""

    name = "rke2"
    units = ("rke2-server.service", "rke2-agent.service")
    start_seconds = 600  # A server is ready only once its static pods are.
    current_binaries = "bin"
    reads = reads_of(name, units, timed=(current_binaries,))

    def restart_notices(self) -> list[Edit]:
        text = (
            f"Restarting {self.unit_name} stops its kubelet and its supervisor until it is back. Its API "
            "server and etcd are static pods, which pause only if their manifests change."
        )
        return [*([Notice(text)] if self.is_server else []), *super().restart_notices()]
