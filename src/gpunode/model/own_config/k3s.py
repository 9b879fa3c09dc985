"""Where k3s and RKE2 take the settings: a drop-in, else the template, and registries.yaml for mirrors."""

import json
from functools import cached_property
from typing import Any

from packaging.version import Version

from gpunode.formats import templates, toml, yaml
from gpunode.formats.toml import Key
from gpunode.model.containerd_keys import keys, spelling
from gpunode.model.edits import Edit, NoSafeFixError, SetText
from gpunode.model.engines.containerd.config import Config, ConfigFile
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.k3s.imports import OUR_SETTINGS
from gpunode.model.engines.k3s.statements import is_computed
from gpunode.model.engines.own_lines import SetOwn
from gpunode.model.own_config.target import LEAVE_OUT, Spot, Target
from gpunode.model.snapshot.recognition import reveal
from gpunode.onhost.encoding import to_wire
from gpunode.onhost.redact.allow_list import MADE_MARK
from gpunode.onhost.redact.masking import mask

# The options that give the base's values.
OPTIONS: dict[Key, str] = {
    ("root",): "data-dir",
    keys.SNAPSHOTTER: "snapshotter",
    (*keys.IMAGES, "pinned_images", "sandbox"): "pause-image",
    (*keys.RUNTIME, "enable_selinux"): "selinux",
    (*keys.RUNTIME, "device_ownership_from_security_context"): "nonroot-devices",
    keys.DEFAULT_NAME: "default-runtime",
}


class K3sTarget(Target):
    engine: K3sFamily

    @cached_property
    def config(self) -> Config:
        """The base as it was last rendered, the template and the drop-ins, as one configuration."""
        engine = self.engine
        of_base = {key: value for key, value in engine.rendered.values.items() if self._is_bases(key)}
        values = {**of_base, **engine.template.values, ("version",): engine.template.version}
        data = toml.with_values({}, {key: value for key, value in values.items() if not is_computed(key)})
        release = self.release or Version("2.1" if engine.has_containerd_2 else "1.7")
        return Config([ConfigFile(engine.template_path, data), *engine.imports.config.files[1:]], release)

    def _is_bases(self, key: Key) -> bool:
        return key[:-1] in self.engine.base_tables or (key in (("root",), ("state",)) and self._has_base)

    @property
    def _has_base(self) -> bool:
        return self.engine.template.extends_base

    @cached_property
    def release(self) -> Version | None:
        snapshot = self.engine.snapshot
        ours = (found for found in snapshot.processes if found.unit == self.engine.unit_name)
        return next(
            (snapshot.version_of(found.program) for found in ours if found.name == "containerd"), None
        )

    def _refuse_flag(self, key: Key) -> None:
        if key in (("root",), ("state",)):
            raise NoSafeFixError(f"{self.engine.title} sets that value itself. {self._instead(key)}")

    def _instead(self, key: Key) -> str:
        if key in OPTIONS:
            return f"Set `{OPTIONS[key]}` in {self.engine.options.path}."
        if key[:3] == keys.MIRRORS[:3]:
            return f"Set it in {self.engine.options.registries}."
        return "Upgrade to a release that imports drop-ins, or leave it out for this host."

    def _writable(self, key: Key, spot: Spot) -> Spot:
        engine, template = self.engine, self.engine.template
        spot, path = super()._writable(key, spot), engine.template_path
        if spot.file.path != path or spot.key in self.own.get(path, {}):
            return spot
        # Whether version 2's image settings count in a drop-in differs between releases of containerd 2.
        is_unsure = key[:2] == keys.IMAGES and spot.key[2:3] == ("containerd",)
        is_overridden = key[0] != "plugins" and spot.seen and (isinstance(spot.value, list) or not spot.value)
        if engine.imports.our_directory and not (is_unsure or is_overridden):
            return Spot(
                ConfigFile(f"{engine.imports.our_directory}/{OUR_SETTINGS}", {}), spot.key, spot.value
            )
        runtime = keys.runtime_of(key)
        if self._is_bases(spot.key):
            raise NoSafeFixError(
                f"The base template of {engine.title} declares [{toml.dotted(spot.key[:-1])}], "
                f"which no template can declare again. {self._instead(key)}"
            )
        if runtime in template.our_handlers or (
            runtime.startswith("nvidia") and runtime not in engine.handlers
        ):
            raise NoSafeFixError(f"gpunode writes the {runtime} runtime in {path} as a whole. {LEAVE_OUT}")
        if engine.operator_writes_template:
            raise NoSafeFixError(f"The GPU Operator writes {path}. {LEAVE_OUT}")
        if self._has_base and not engine.release.has_base_template:
            raise NoSafeFixError(
                f"This {engine.title} has no base template to extend. Upgrade {engine.title}."
            )
        if runtime and not self._has_base and "runc" not in template.users_handlers:
            raise NoSafeFixError(f'{path} does not declare runc. Begin it with {{{{ template "base" . }}}}.')
        return spot

    def value(self, key: Key) -> Any:
        if (
            key[:2] == keys.RUNTIME
            and key[5:] == ("runtime_type",)
            and self._is_bases(self.spot(key, None).key)
        ):
            return super().value(key) or "as the base gives it"
        return super().value(key)

    def edits(self, path: str, values: dict[Key, Any], released: tuple[Key, ...]) -> list[Edit]:
        engine = self.engine
        is_template = path == engine.template_path
        seed = templates.render("k3s-base.tmpl", engine.settings.templates) if is_template else None
        return [SetOwn(path, values, seed or engine.imports.text(None), released=released)]

    def mirrors(self, endpoints: dict[str, list[str]]) -> list[Edit] | None:
        """Write registries.yaml, if there is none of the user's. The base's config_path rules out mirrors."""
        engine, path = self.engine, self.engine.options.registries
        if not (self._has_base or is_computed(self.value(keys.CONFIG_PATH))):
            return None
        file = engine.snapshot.files.get(path)
        is_ours = file is not None and MADE_MARK in (file.content or "")
        if not (endpoints or is_ours):
            return []
        shown = {
            name: spelling.shown((*keys.MIRRORS, name, "endpoint"), urls) for name, urls in endpoints.items()
        }
        for name, urls in endpoints.items():
            for url, seen in zip(urls, shown[name], strict=True):
                hidden = mask(path, to_wire(f"endpoint: [{spelling.literal(url)}]"))[1]
                reveal(engine.snapshot, path, dict.fromkeys(hidden, to_wire(spelling.literal(seen)[1:-1])))
        present = dict(toml.leaves(engine.snapshot.parsed(path, yaml.parse_mapping)))
        wanted: dict[Key, Any] = {("mirrors", name, "endpoint"): urls for name, urls in shown.items()}
        is_ours = is_ours and all(key[::2] == ("mirrors", "endpoint") for key in present)
        if is_ours or engine.snapshot.is_absent(path):
            entries = (
                f"  {json.dumps(name)}:\n    endpoint: {spelling.literal(shown[name])}\n" for name in shown
            )
            text = f"{MADE_MARK}\nmirrors:\n{''.join(entries)}" if shown else None
            return [] if present == wanted else [SetText(path, text)]
        if lacking := [key[1] for key, urls in wanted.items() if present.get(key) != urls]:
            raise NoSafeFixError(
                f"{engine.title} takes mirrors only from {path}, which gpunode did not write. "
                f'Put the list there, as mirrors: {{"{lacking[0]}": {{endpoint: [...]}}}}.'
            )
        return []
