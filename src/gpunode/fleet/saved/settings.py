"""Which settings a saved plan holds, and how they are joined again with those that it must not hold."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpunode.errors import SettingsError
from gpunode.fleet.saved.document import SavedHost
from gpunode.fleet.session import settings_from
from gpunode.formats import toml
from gpunode.formats.addresses import Address
from gpunode.model.containerd_keys.spelling import shown
from gpunode.model.settings import PREFIX, Settings
from gpunode.onhost.redact.masking import scrub, shown_key

# These can hold no secret, and name nothing on the controller. Of any other setting, a plan holds only
# a URL without a login, or the values of a mapping that masking would show.
_PLAIN = """
    runtimes default_runtime device_list_strategy toolkit_config device_nodes count allow wave_size wave_pause
    drain drain_timeout revert only skip fix driver_version driver_modules driver_source toolkit_version
    install_runtime runtime_version driver_repo_fingerprint epel_repo_fingerprint toolkit_repo_fingerprint
    runtime_repo_fingerprint k3s_role k3s_sha256 k3s_images no_proxy reboot_timeout package_lock_timeout
    time_slicing mig image_gpus
"""
PLAIN = frozenset(_PLAIN.split())


class _Value(NamedTuple):
    """A setting's value, or one of the values in a setting that is a mapping."""

    path: toml.Key  # The setting, and then the key within it.
    value: Any
    is_saved: bool

    @property
    def name(self) -> str:
        return toml.dotted(tuple(map(shown_key, self.path)))


def _values(settings: Settings) -> Iterator[_Value]:
    for name, field in Settings.model_fields.items():
        value, key = getattr(settings, name), PREFIX + name
        if name == "plan" or value == field.default:
            continue
        if isinstance(value, dict):
            for inner, item in sorted(value.items()):
                yield _Value((key, *inner), item, name in PLAIN or shown(inner, item) == item)
        else:
            yield _Value((key,), value, name in PLAIN or _is_open_url(value))


def _is_open_url(value: Any) -> bool:
    return isinstance(value, Address) and value.is_url and not value.login and scrub(value) == value


def _put(data: dict[str, Any], path: toml.Key, value: Any) -> None:
    for part in path[:-1]:
        if not isinstance(data.get(part), dict):
            data[part] = {}
        data = data[part]
    data[path[-1]] = value


def _as_json(data: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(data)))


def to_save(settings: Settings) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that a plan may hold, as host data, and the names of the others that are set."""
    saved: dict[str, Any] = {}
    values = list(_values(settings))
    for path, value, is_saved in values:
        if is_saved:
            _put(saved, path, value)
    return _as_json(saved), [value.name for value in values if not value.is_saved]


def restored(
    saved: SavedHost, now: Settings, data: Mapping[str, Any], explicit: Mapping[str, Any]
) -> Settings:
    """Return the settings that the plan was made with. Raise `SettingsError` if they cannot be had.

    `now` are this run's own settings, which were read from `data`. `explicit` is the part from `--data`.
    """
    joined = {**_as_json(saved.settings), "gpu_plan": now.plan}
    given = [value for value in _values(now) if not value.is_saved and value.name in saved.from_inventory]
    if lacking := [name for name in saved.from_inventory if name not in {value.name for value in given}]:
        raise SettingsError(
            f"the saved plan was made with {', '.join(lacking)}. A plan does not store values that may be "
            "secret or that name something on the controller. Set each of these again, in the inventory or "
            "with --data."
        )
    for path, value, _ in given:
        _put(joined, path, value if path[1:] else data[path[0]])
    try:
        settings = settings_from(joined)
    except SettingsError as error:
        raise SettingsError(f"{now.plan} has a bad setting: {error}") from None
    if to_save(settings) != (saved.settings, saved.from_inventory):
        raise SettingsError(f"{now.plan} has settings that gpunode does not save. Make a new plan.")
    for name in Settings.model_fields:
        if explicit.get(PREFIX + name) is not None and not _agree(
            getattr(now, name), getattr(settings, name)
        ):
            raise SettingsError(
                f"--data {PREFIX}{name} differs from what the saved plan was made with. "
                "Leave it out, or make a new plan with it."
            )
    return settings


def _agree(given: Any, planned: Any) -> bool:
    """Compare two values of a setting. A mapping may be given in part, as for its secrets alone."""
    if isinstance(given, dict):
        return all(key in planned and toml.same(planned[key], value) for key, value in given.items())
    if isinstance(given, Address) and given.login != getattr(planned, "login", None):
        return False
    return bool(given == planned)
