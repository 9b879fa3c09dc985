"""How one engine differs from `gpu_containerd_config`, and the edits that close the gap."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from gpunode.errors import BadFileError
from gpunode.formats.toml import Key
from gpunode.model.containerd_keys import keys, spelling
from gpunode.model.edits import Disruption, Edit, NoSafeFixError, Notice, SetToml
from gpunode.model.engine import Engine
from gpunode.model.engines import own_lines
from gpunode.model.engines.containerd.embedded import Embedded, with_texts
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.k0s.engine import K0s
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.own_lines import SetOwn
from gpunode.model.own_config.k3s import K3sTarget
from gpunode.model.own_config.target import ContainerdTarget, Spot, Target
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot
from gpunode.onhost.redact.allow_list import MADE_MARK, OWN_MARK
from gpunode.onhost.redact.masking import starred

RULE_ID = "containerd-config-differs"
# With another value of these, containerd no longer finds what runs. Each has its default.
STRANDING: dict[Key, str] = {
    ("root",): "/var/lib/containerd",
    ("state",): "/run/containerd",
    keys.SNAPSHOTTER: "overlayfs",
}


def is_in_use(snapshot: Snapshot, settings: Settings) -> bool:
    """Return whether there is anything to set or to take out. Most hosts need no more than this look."""
    texts = (file.content or "" for file in snapshot.files.values())
    return bool(settings.containerd_config) or any(OWN_MARK in text or MADE_MARK in text for text in texts)


def target_of(engine: Engine) -> Target | None:
    if isinstance(engine, K3sFamily):
        return K3sTarget(engine)
    return ContainerdTarget(engine) if isinstance(engine, Containerd | Embedded) else None


def named(found: Iterable[Key], most: int = 6) -> str:
    """List keys for a message. Several of one runtime or one login are named by their table."""
    whole = list(map(keys.canonical, found))
    in_table = Counter(key[:-1] for key in whole)
    brief = (key[:-1] if len(key) > 4 and in_table[key[:-1]] > 1 else key for key in whole)
    names = list(dict.fromkeys(starred(keys.short(key)) for key in brief))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _on_texts(engine: Engine, texts: Mapping[str, str]) -> Engine:
    if not texts:
        return engine
    found = type(engine).find(with_texts(engine.snapshot, texts), engine.settings)
    return next(other for other in found if other.unit_name == engine.unit_name)


class Difference:
    def __init__(self, now: Target) -> None:
        self.now, self.wanted = now, now.engine.settings.containerd_config
        # The lines of ours that the inventory no longer asks for, by file.
        self.stale = {
            path: gone
            for path, values in now.own.items()
            if (gone := tuple(key for key in values if keys.canonical(key) not in self.wanted))
        }
        snapshot = now.engine.snapshot
        texts = {
            path: own_lines.without(path, snapshot.text(path) or "", self.stale[path]) for path in self.stale
        }
        engine, self._reset = _on_texts(now.engine, texts), list[Edit]()
        if isinstance(engine, K3sFamily) and self.wanted and (reset := engine.due_reset):
            engine, self._reset = reset.then, reset.edits
        self._rest = type(now)(engine)  # As it is without them.
        self.refused: dict[str, list[Key]] = {}  # By the reason.
        self.spots: dict[Key, list[Spot]] = {}
        self.of_mirrors: list[Edit] = []
        self._place()

    def _place(self) -> None:
        mirrors = [key for key in self.wanted if key[:4] == keys.MIRRORS]
        elsewhere: list[Edit] | None = []
        try:
            elsewhere = self._rest.mirrors({key[4]: self.wanted[key] for key in mirrors})
        except NoSafeFixError as reason:
            self.refused[str(reason)] = mirrors
        self.of_mirrors = elsewhere or []
        for key, value in self.wanted.items():
            if key not in mirrors or elsewhere is None:
                try:
                    self.spots[key] = self._rest.spots(key, value)
                    self._refuse_clash(key)
                except NoSafeFixError as reason:
                    self.spots.pop(key, None)
                    self.refused.setdefault(str(reason), []).append(key)
        # Half of a runtime would start its pods without the rest.
        for refused in self.refused.values():
            broken = {keys.runtime_of(key) for key in refused if key[-1] == "runtime_type"} - {""}
            for key in [key for key in self.spots if keys.runtime_of(key) in broken]:
                del self.spots[key]
                refused.append(key)

    def _after(self, key: Key) -> Any:
        return self.wanted[key] if key in self.wanted else self._rest.value(key)

    def _refuse_clash(self, key: Key) -> None:
        if key[:4] == keys.MIRRORS and (directory := self._after(keys.CONFIG_PATH)):
            raise NoSafeFixError(
                "containerd does not load CRI with both mirrors and registry.config_path. "
                f"Put the mirror in {str(directory).split(':')[0]}/{key[4]}/hosts.toml."
            )
        if key == keys.CONFIG_PATH and self.wanted[key] and self._rest.value(keys.MIRRORS):
            raise NoSafeFixError(
                "containerd does not load CRI with both config_path and registry.mirrors. "
                "Move the mirrors to hosts.toml files first."
            )
        name = self.wanted[key] if key == keys.DEFAULT_NAME else keys.runtime_of(key)
        is_given = name in ("", "runc", *self._rest.engine.wanted_handlers)
        if not is_given and not self._after((*keys.RUNTIMES, name, "runtime_type")):
            raise NoSafeFixError(
                f"This host has no {name} runtime. Add its runtime_type to gpu_containerd_config."
            )

    @cached_property
    def unset(self) -> dict[Key, list[Spot]]:
        """The wanted keys that the files lack, with where they go."""
        lacking = {key: [spot for spot in spots if not spot.is_set] for key, spots in self.spots.items()}
        return {key: spots for key, spots in lacking.items() if spots}

    @property
    def lacking(self) -> list[Key]:
        mirrors = [key for key in self.wanted if key[:4] == keys.MIRRORS and self.of_mirrors]
        return [*self.unset, *mirrors]

    @property
    def left_over(self) -> list[Key]:
        """The keys that an earlier run set, and that are no longer wanted."""
        has_mirrors = any(key[:4] == keys.MIRRORS for key in self.wanted)
        mirrors = [keys.MIRRORS] if self.of_mirrors and not has_mirrors else []
        return [*(keys.canonical(key) for stale in self.stale.values() for key in stale), *mirrors]

    def edits(self) -> list[Edit]:
        """Return the edits of the files, the restart, and what that disrupts."""
        spots = [spot for spots in self.unset.values() for spot in spots]
        written = {(spot.file.path, spot.key) for spot in spots}
        edits = [*self._reset, *self._rest.groundwork(spots), *self.of_mirrors]
        for path in dict.fromkeys([*self.now.own, *(spot.file.path for spot in spots)]):
            ours = (spot for spot in spots if spot.file.path == path)
            values = {spot.key: spelling.shown(spot.key, spot.value) for spot in ours}
            # A line of ours that another file has come to override moves there.
            moved = (key for key in self.now.own.get(path, {}) if keys.canonical(key) in self.unset)
            released = (*self.stale.get(path, ()), *(key for key in moved if (path, key) not in written))
            if values or released:
                edits += map(self._tried, self._rest.edits(path, values, released))
        return [*edits, *self._notices(), *self._impact(), *self.restart()]

    def _tried(self, edit: Edit) -> Edit:
        if not isinstance(edit, SetOwn):
            return edit
        try:
            after = edit.apply(self.now.engine.snapshot.text(edit.path))
        except BadFileError as problem:
            raise NoSafeFixError(f"{problem.at(edit.path)}.") from None
        return dataclasses.replace(edit, validator=()) if after is None else edit

    def restart(self) -> list[Edit]:
        engine = self._rest.engine
        if isinstance(engine, K0s):
            engine = engine.without_watcher()
        runtimes = (keys.runtime_of(key) for key in self.spots if key[-1] == "runtime_type")
        default = self.wanted[keys.DEFAULT_NAME] if keys.DEFAULT_NAME in self.spots else None
        return engine.activate(dict.fromkeys(filter(None, runtimes), ""), default)

    def _notices(self) -> list[Edit]:
        found: list[Edit] = []
        if spelling.secrets_of({key: self.wanted[key] for key in self.unset}):
            found.append(Notice("A file that gets a masked value can no longer be read by other users."))
        if self.now.config.merges_deeply and any(key[:4] == keys.MIRRORS for key in self.unset):
            found.append(Notice("With mirrors, containerd 2 no longer reads /etc/containerd/certs.d."))
        return found

    def _impact(self) -> list[Edit]:
        return disruptions(self.now, {key: self._after(key) for key in [*self.left_over, *self.unset]})


def disruptions(now: Target, values: Mapping[Key, Any]) -> list[Edit]:
    """Return what these new values do to the containers that run. None stands for a key that goes."""
    engine, found = now.engine, list[Edit]()
    for key, value in values.items() if engine.snapshot.live else ():
        old, runtime = now.value(key), keys.runtime_of(key)
        if (old or STRANDING.get(key)) == (value or STRANDING.get(key)):
            continue
        users = [pod.name for pod in engine.workloads if (pod.handler or engine.default_handler) == runtime]
        is_storage = key[-1] == "root_path" and "snapshotter" in key[1]
        if key in STRANDING or is_storage:
            cause = (
                f"With a new {keys.short(key)}, {engine.title} loses track of its containers or their images"
            )
            found.append(Disruption(engine.unit_name, cause, engine.workload_names))
        elif key[-1] == "SystemdCgroup" and (users or runtime == engine.default_handler):
            cause = (
                f"A new cgroup driver for the {runtime} runtime must match the kubelet's, and restarts pods"
            )
            found.append(Disruption(engine.unit_name, cause, tuple(users)))
        elif users and (key[5:] in (("snapshotter",), ("options", "Root")) or key[-1] == "runtime_type"):
            cause = f"Without the {runtime} runtime as it is now, its containers may not start again"
            found.append(Disruption(engine.unit_name, cause, tuple(users)))
    return found


def impact_of_revert(now: Engine, then: Engine) -> list[Edit]:
    before, after = target_of(now), target_of(then)
    is_used = any(is_in_use(engine.snapshot, engine.settings) for engine in (now, then))
    if before is None or after is None or not is_used:
        return []
    own = (key for target in (before, after) for values in target.own.values() for key in values)
    return disruptions(before, {key: after.value(key) for key in map(keys.canonical, own)})


def refuse_overriding(settings: Settings, edits: Iterable[Edit]) -> None:
    """Raise `NoSafeFixError` if another fix would undo one of the user's settings, on every run."""
    wanted = settings.containerd_config
    for edit in edits if wanted else ():
        values = edit.values if isinstance(edit, SetToml) and not isinstance(edit, SetOwn) else {}
        for written, value in values.items():
            key = keys.canonical(written)
            # A whole new runtime is only a start, on which the user's values then go.
            is_new = (*written[:5], "runtime_type") in values
            if key in wanted and not is_new and not spelling.matches(value, key, wanted[key]):
                raise NoSafeFixError(f"gpu_containerd_config sets {keys.short(key)}; change it there.")
