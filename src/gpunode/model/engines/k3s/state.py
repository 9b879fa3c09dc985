"""What the next start of k3s or RKE2 would give, and what would stop it."""

import posixpath
from collections.abc import Mapping
from functools import cached_property, partial
from typing import ClassVar

from gpunode.errors import BadFileError, LimitError
from gpunode.formats import limits, toml
from gpunode.model.engine import CRI_TABLES, NVIDIA, NVIDIA_CDI, Engine, is_nvidia
from gpunode.model.engines.containerd import deprecated
from gpunode.model.engines.containerd.handlers import binary_of
from gpunode.model.engines.containerd.mistakes import quoted_booleans, unquoted
from gpunode.model.engines.k3s import base_template, installs
from gpunode.model.engines.k3s import template_content as content
from gpunode.model.engines.k3s.imports import Imports
from gpunode.model.engines.k3s.installs import RENDERED, SOCKET
from gpunode.model.engines.k3s.options import Options
from gpunode.model.engines.k3s.releases import OTHER_RUNTIMES, Release
from gpunode.model.engines.k3s.statements import is_computed
from gpunode.model.engines.k3s.template import Template
from gpunode.model.engines.k3s.template_actions import Facts, Name, doubtful_names
from gpunode.model.engines.k3s.template_edits import V2_TEMPLATE, V3_TEMPLATE, parse_template
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.toolkit import install as toolkit
from gpunode.onhost import encoding


class K3sState(Engine):
    wanted_handlers = (NVIDIA, NVIDIA_CDI)
    socket = SOCKET
    units: ClassVar[tuple[str, str]]  # The server's, then the agent's.
    current_binaries: ClassVar[str]  # Under the data-dir, the link that follows upgrades.

    @classmethod
    def find(cls, snapshot: Snapshot, settings: Settings) -> list[Engine]:
        unit = installs.unit_in_use(snapshot, cls.name, cls.units, cls.name in (settings.runtimes or ()))
        return [cls(snapshot, settings, unit)] if unit else []

    @cached_property
    def release(self) -> Release:
        return Release(self.snapshot.version_of(self.unit.program) if self.unit else None)

    @cached_property
    def options(self) -> Options:
        return Options(self.snapshot, self.name, self.unit)

    @property
    def serves_pods(self) -> bool:
        """Whether it runs its own pods, and no other engine has them or its socket."""
        is_active = self.unit is not None and self.unit.active == "active"
        competitors = installs.competing_units_of(self.snapshot, self.name).values()
        if not is_active and any(unit.active == "active" for unit in competitors):
            return False
        return not (self.options.value("container-runtime-endpoint") or self.options.is_on("disable-agent"))

    @property
    def is_server(self) -> bool:
        return self.unit is not None and self.unit.verb != "agent" and self.unit_name != self.units[1]

    @property
    def log(self) -> str:
        return f"{self.options.data_dir}/agent/containerd/containerd.log"

    def path(self, name: str) -> str:
        return f"{installs.containerd_directory(self.options.data_dir)}/{name}"

    @property
    def config_inputs(self) -> list[str]:
        return [*self.options.inputs, self.template_path, *self.imports.inputs]

    @cached_property
    def rendered(self) -> Template:
        """The config that the last start wrote. It may well be invalid, so it is not checked."""
        text = (self.snapshot.text(self.path(RENDERED)) or "")[: limits.MAX_EDITED_BYTES]
        return Template(text, encoding.without_mark(text).replace("{{", "{ {"), "", 2)

    def has_file(self, name: str) -> bool:
        return self.snapshot.text(self.path(name)) is not None

    @cached_property
    def has_containerd_2(self) -> bool:
        shows_it = self.has_file(V3_TEMPLATE) or "io.containerd.cri.v1.runtime" in self.rendered.text
        return self.release.has_containerd_2(if_unknown=shows_it)

    @cached_property
    def template_path(self) -> str:
        """The template that it reads, or would read. A new v3 file would silently hide a v2 file."""
        uses_v3 = self.has_containerd_2 and (self.has_file(V3_TEMPLATE) or not self.has_file(V2_TEMPLATE))
        return self.path(V3_TEMPLATE if uses_v3 else V2_TEMPLATE)

    @property
    def has_template(self) -> bool:
        return self.snapshot.text(self.template_path) is not None

    @cached_property
    def template(self) -> Template:
        parse = partial(parse_template, self.template_path)
        return self.snapshot.parsed(self.template_path, parse) if self.has_template else parse(None)

    @cached_property
    def imports(self) -> Imports:
        return Imports(
            self.snapshot,
            self.template_path,
            self.template,
            self.rendered,
            self.has_containerd_2,
            self.settings.templates,
        )

    @property
    def source(self) -> str:
        template = [self.template_path] if self.has_template else []
        imported = [layer.file.path for layer in self.imports.config.layers]
        return " and ".join(template + imported) or f"the config that {self.title} generates"

    @property
    def uses_detected(self) -> bool:
        """Whether the runtimes that it detects reach containerd."""
        return self.template.lists_detected and not self.imports.replacing_file

    @property
    def search_directories(self) -> list[str]:
        return self.release.search_directories(self._service_path)

    @property
    def _service_path(self) -> list[str]:
        """The service's PATH. systemd gives a default, but does not expand `$PATH` in a unit's own."""
        given = self.unit.environment.get("PATH") if self.unit else None
        has_directories = given is None or any(directory.startswith("/") for directory in given.split(":"))
        return self.search_path if has_directories else []

    @property
    def trusts_binaries(self) -> bool:
        """Whether binaries are assumed to exist, since a tree of files may hold only configuration."""
        return not self.snapshot.live and not toolkit.search(self.snapshot, self.search_path)

    @cached_property
    def detected(self) -> dict[str, str]:
        names = [NVIDIA, NVIDIA_CDI] if self.release.detects_cdi else [NVIDIA]
        return self._found(names, self.search_directories)

    @cached_property
    def may_detect(self) -> dict[str, str]:
        """The runtimes that it may detect. With no release known, all that current releases find."""
        if self.release.version:
            return self.detected
        directories = self.release.search_directories(self._service_path, if_unknown=True)
        return self._found([NVIDIA, NVIDIA_CDI], directories) | self.detected

    def _found(self, names: list[str], directories: list[str]) -> dict[str, str]:
        if self.trusts_binaries:
            # The toolkit is taken to be where the tree's own handler says, or else in its usual place.
            declared = {**self.template.our_handlers, **self.template.users_handlers, **self.imports.handlers}
            named = declared.get(NVIDIA, "")
            if not named.startswith("/"):
                return {NVIDIA: toolkit.PACKAGED_BINARY}
            is_sought = named in (f"{directory}/{toolkit.BINARIES[NVIDIA]}" for directory in directories)
            return {NVIDIA: named} if is_sought else {}
        return {
            name: path
            for name in names
            for directory in reversed(directories)
            if self.snapshot.program(path := f"{directory}/{toolkit.BINARIES[name]}").executable
        }

    @property
    def handlers(self) -> Mapping[str, str]:
        template = self.template
        detected = self.detected if template.lists_detected else {}
        rendered = {**template.our_handlers, **template.users_handlers, **detected}
        old = {name: binary_of(table, on_1x=True) for name, table in self.legacy_runtimes.items()}
        return {**({} if self.imports.replacing_file else rendered), **self.imports.handlers, **old}

    @cached_property
    def _own_cri(self) -> toml.Table:
        """The CRI settings that the template, or an import in its place, is sure to give."""
        if self.imports.replacing_file:
            return self.imports.config.cri
        facts, cri = self._facts, CRI_TABLES[min(self.template.version, 3)]
        sure = (row.values for row in self.template.statements if row.values and facts.decide(row.conditions))
        values = {key: value for pairs in sure for key, value in pairs.items() if not is_computed(key)}
        try:
            return toml.table_at(toml.with_values({}, values), cri)
        except BadFileError as problem:
            raise problem.at(self.template_path) from None

    @property
    def _facts(self) -> Facts:
        return Facts(self.may_detect, bool(self.options.value("default-runtime")))

    @property
    def legacy_runtimes(self) -> toml.Table:
        return {} if self.has_containerd_2 else deprecated.runtimes_in(self._own_cri)

    @property
    def default_handler(self) -> str:
        if "default" in self.legacy_runtimes:
            return "default"
        if self.imports.default or self.imports.replacing_file:
            return self.imports.default or "runc"
        follows = self.template.follows_default_runtime and self.release.has_default_runtime
        return self.template.fixed_default or (follows and self.options.value("default-runtime")) or "runc"

    @property
    def operator_writes_template(self) -> bool:
        """Whether the Operator's CONTAINERD_CONFIG names the template, which it treats as plain TOML."""
        binary = self.template.users_handlers.get(NVIDIA, "")
        is_operators = posixpath.dirname(binary).endswith("/toolkit") and self.locate(binary) is not None
        return is_operators and not self.template.has_actions

    @cached_property
    def base_tables(self) -> list[toml.Key]:
        """The tables that the base or detection declares, and that the template therefore cannot."""
        return self.template.taken(self._facts, base_template.tables(self))

    @cached_property
    def declared_twice(self) -> list[toml.Key]:
        return self.template.declared_twice(self._facts, base_template.tables(self))

    @cached_property
    def _doubtful_names(self) -> list[Name]:
        """The template's names that this k3s may lack; empty once it is seen to render the template."""
        return [] if self._has_rendered else [*dict.fromkeys(doubtful_names(self.template.users_text))]

    @property
    def _has_rendered(self) -> bool:
        inputs = {self.template_path, self.unit.program if self.unit else ""}
        return self.live is not None and inputs.isdisjoint(self.waiting_inputs)

    @property
    def doubts(self) -> list[str]:
        """The reasons why only a start of k3s can show whether the template renders."""
        path, doubts = self.template_path, []
        if names := [name.text for name in self._doubtful_names]:
            doubts.append(f"{path} uses {', '.join(names[:5])}, which this {self.title} may lack")
        is_same_result = self._has_rendered and self.live and {*self.detected} <= {*self.live.handlers}
        possible = self.template.declared_twice(self._facts, base_template.tables(self), in_doubt=True)
        if not is_same_result and (tables := [key for key in possible if key not in self.declared_twice]):
            doubts.append(
                f"{path} declares {content.named(tables)} as {self.title} does, "
                "under a condition that gpunode cannot decide"
            )
        return doubts

    @property
    def last_rendering_error(self) -> BadFileError | None:
        """The syntax error in the file that a failing k3s rendered from the current template."""
        rendered = self.path(RENDERED)
        made, edited = (self.snapshot.changed_at(path) or 0 for path in (rendered, self.template_path))
        if self.has_template and self.is_down and self.unit and self.unit.meant_to_run and edited <= made:
            try:
                self.snapshot.parsed(rendered, toml.parse)
            except BadFileError as problem:
                return None if isinstance(problem, LimitError) else problem
        return None

    @property
    def is_only_a_copy(self) -> bool:
        """Whether the template is frozen output with nothing of the user's but nvidia."""
        own = content.beyond_nvidia(self.template.statements, self.options.data_dir)
        return content.is_frozen(self.template) and not own

    @property
    def has_fatal_mark(self) -> bool:
        return self.has_containerd_2 and bool(encoding.mark_of(self.template.text))

    @property
    def default_is_undeclared(self) -> bool:
        """Whether the default handler is missing. nvidia does not count, since it is about to be added."""
        if self.template.has_actions and not self.imports.replacing_file:
            return False
        builtin = ["runc"] if self.has_containerd_2 or not self.handlers else []
        declared = toml.table_at(self.imports.config.cri, ("containerd", "runtimes"))
        return self.default_handler not in [*self.handlers, *declared, NVIDIA, *builtin]

    def template_hazards(self) -> list[str]:
        template, path = self.template, self.template_path
        hazards = [f"{path} would declare [{toml.dotted(key)}] twice" for key in self.declared_twice]
        if template.extends_base:
            keys = [key for key in base_template.top_level_keys(self) if key in template.top_level]
            hazards += [f"{path} sets {key[0]} above the base, which sets it too" for key in keys]
        if not self.release.may_know_more:
            lacking = [name.text for name in self._doubtful_names if name.is_fatal]
            hazards += [f"{path} uses {name}, which {self.title} does not have" for name in lacking[:5]]
        hazards += [f"containerd would not load CRI from {self.source}: {why}" for why in self._refusals]
        if self.has_fatal_mark:
            hazards.append(f"{path} begins with a byte-order mark, which containerd 2 refuses")
        if self.has_containerd_2 and (line := encoding.line_not_utf_8(template.users_text)):
            hazards.append(f"line {line} of {path} is not UTF-8, which containerd 2 refuses")
        if template.version > 2 and not self.release.has_containerd_2(if_unknown=True):
            hazards.append(f"{path} has config version {template.version}, which containerd 1.x refuses")
        if template.extends_base and self.has_template and not self.release.has_base_template:
            hazards.append(f"{path} extends a base that {self.title} {self.release.version} does not have")
        if self.default_is_undeclared and not self.settings.default_runtime:
            hazards.append(f"the default runtime, {self.default_handler}, is not declared in {self.source}")
        return hazards

    @property
    def _refusals(self) -> list[str]:
        reasons = [] if self.has_containerd_2 else deprecated.refusals(self._own_cri)
        registry = base_template.registry_table(self.template.version)
        sure = (line for line in self.template.statements if self._facts.decide(line.conditions))
        has_mirrors = any(key[:4] == (*registry, "mirrors") and key[4:] for line in sure for key in line.keys)
        if has_mirrors and registry in base_template.tables(self) and not self.imports.replacing_file:
            reasons.append(
                f"the base sets registry.config_path, so mirrors belong in {self.options.registries}"
            )
        return reasons

    @cached_property
    def quoted_booleans(self) -> dict[str, list[toml.Key]]:
        """The keys whose booleans are in quotes, by file."""
        template, config = self.template, self.imports.config
        idle = set(CRI_TABLES.values()) - {CRI_TABLES[min(template.version, 3)]}
        found = {file.path: [*quoted_booleans(config, file)] for file in config.files[1:]}
        found[self.template_path] = [
            key
            for key, value in template.values.items()
            if key[:2] not in idle and unquoted(key, value) is not value
        ]
        return {path: keys for path, keys in found.items() if keys}

    @property
    def undetected_default(self) -> str | None:
        """The reason why `default-runtime` would stop the next start, if it would."""
        for where, name in self.options.places("default-runtime")[-1:]:
            can_override = is_nvidia(name) and not self.options.beats_our_drop_in(where)
            can_go = where == self.options.drop_in or can_override
            is_going = can_go and self.settings.default_runtime is False
            is_ours = name in self.wanted_handlers
            # A later release may look for more, and one that runs on this default has found it.
            has_found_it = name != "runc" and self.live is not None and self.live.default == name
            is_sought = name in OTHER_RUNTIMES or has_found_it
            is_found = name in self.detected if is_ours else is_sought
            if name and not is_found and not is_going and self.release.has_default_runtime:
                why = (
                    f"{where} makes {name} the default runtime, but {self.title} will not detect that "
                    "runtime, and so will not start"
                )
                return why if is_ours else f"{why} (it never looks for {name})"
        return None

    def restart_hazards(self) -> list[str]:
        hazards = [*self.template_hazards(), *filter(None, [self.undetected_default])]
        for path, keys in self.quoted_booleans.items():
            # A handler's options are read only for its pods.
            if any("options" not in key for key in keys) and (not self.live or path in self.waiting_inputs):
                hazards.append(f"{path} has a boolean in quotes")
        if self.live and self.snapshot.is_absent(self.path(RENDERED)):
            hazards.append(
                f"its settings name the data-dir {self.options.data_dir}, but it runs with another one"
            )
        for name, competitor in installs.competing_units_of(self.snapshot, self.name).items():
            if competitor.active in ("active", "activating"):
                hazards.append(f"{name} runs too, and could take {SOCKET} in the meantime")
        return hazards
