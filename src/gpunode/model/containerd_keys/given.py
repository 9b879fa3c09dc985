"""Validation of `gpu_containerd_config`. No message holds a value, since any may be a secret."""

import difflib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpunode.errors import BadFileError
from gpunode.formats import toml
from gpunode.formats.toml import Key
from gpunode.model.containerd_keys import keys
from gpunode.onhost.redact.masking import PLACEHOLDER, shown_key

MOST_VALUES, MOST_CHARACTERS, DEEPEST = 500, 64 * 1024, 10

_TYPE_NAMES = {
    "": "text, in quotes",
    "b": "true or false",
    "i": "a whole number",
    "f": "a number",
    "l": "a list of strings",
    "t": "a list of tables",
    "a": "text, a number, true, false or a list of strings",
}
_GPUNODES: dict[Key, str] = {
    ("version",): "gpunode follows each host's config version; either spelling of a key works on all",
    ("imports",): "gpunode follows each host's imports, and does not change them",
    ("grpc", "address"): "the kubelet and gpunode would lose containerd at its present socket",
}


def checked_containerd_values(given: Any) -> dict[Key, Any]:
    """Return the values by their whole keys, spelled as in config version 3."""
    if not isinstance(given, Mapping):
        raise ValueError(
            'should be a mapping, like {"debug": {"level": "warn"}}, and not TOML text or a list; '
            "--data takes that as JSON, inside single quotes"
        )
    values: dict[Key, Any] = {}
    size = 0
    for written, value in _leaves(given, ()):
        key = keys.canonical(written)
        value = [value] if written[-1] == "bin_dir" and key == keys.BIN_DIRS else value
        value = list(value) if isinstance(value, tuple) else value
        _check(written, key, value)
        if not toml.same(values.setdefault(key, value), value):
            raise ValueError(f"{_name(written)} is given twice, in two spellings and with two values")
        size += len(repr((key, value)))
        if len(values) > MOST_VALUES or size > MOST_CHARACTERS:
            raise ValueError(
                f"has more than {MOST_VALUES} values or {MOST_CHARACTERS >> 10} KiB, which is gpunode's limit"
            )
    if values.get(keys.CONFIG_PATH) and any(key[:4] == keys.MIRRORS for key in values):
        raise ValueError("containerd does not load CRI with both registry.mirrors and registry.config_path")
    return dict(sorted(values.items()))  # So that a saved plan, which sorts them, gives the same diff.


def _name(key: Key) -> str:
    return toml.dotted(tuple(shown_key(part[:100]) for part in key))


def _leaves(table: Mapping[Any, Any], above: Key) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        key = (*above, *_parts(name, above))
        if len(key) > DEEPEST:
            raise ValueError(f"{_name(key[:2])} is nested more deeply than any setting of containerd")
        if not isinstance(value, Mapping):
            yield key, value
        elif value:
            yield from _leaves(value, key)
        else:
            raise ValueError(f"{_name(key)} is empty, so it sets nothing; leave it out")


def _parts(name: Any, above: Key) -> Key:
    """Split a key at its dots, unless it stands where containerd takes a name, such as docker.io."""
    parts = name if isinstance(name, tuple) else (name,)
    where = f" under {_name(above)}" if above else ""
    if not parts or not all(isinstance(part, str) and 0 < len(part) <= 400 for part in parts):
        raise ValueError(f"each key{where} should be text of at most 400 characters")
    table = keys.canonical(above)
    patterns = (one.pattern for one in keys.all_known() if keys.leads_to(table, one.pattern))
    is_name = above == ("plugins",) or any(pattern[len(table) :][:1] == ("*",) for pattern in patterns)
    if isinstance(name, str) and (not is_name or re.search("[\"']", name)):
        try:
            ((parts, _),) = toml.leaves(toml.parse(f"{name} = 0"))
        except (BadFileError, ValueError):
            raise ValueError(f"a key{where} is neither a name nor a dotted key of TOML") from None
    if not all(re.fullmatch(r"[\w.*:/\[\]+-]+", part, re.ASCII) for part in parts):
        raise ValueError(f"a key{where} has a character that no name or host has, such as a space or an @")
    return parts


def _check(written: Key, key: Key, value: Any) -> None:
    name, runtime = _name(written), keys.runtime_of(key)
    if key in _GPUNODES:
        raise ValueError(f"{name} cannot be set: {_GPUNODES[key]}")
    if value is None:
        raise ValueError(f"{name} has no value; to take a setting off the hosts, leave it out")
    known = keys.known(key)
    # A shim may have options of its own, but runc's passes over a misspelt one.
    meant = _meant(key) if known is None or known.type == "a" else ""
    if known is None or meant:
        if any(keys.leads_to(key, one.pattern) for one in keys.all_known() if known is None):
            raise ValueError(f"{name} is a table, so it should be a mapping")
        hint = f"; did you mean {meant}?" if meant else ""
        raise ValueError(f"{name} is not a setting of containerd 1.6 to 2.3 that gpunode knows{hint}")
    if not _has_type(value, known.type):
        raise ValueError(f"{name} should be {_TYPE_NAMES['' if written[-1] == 'bin_dir' else known.type]}")
    if runtime.startswith("nvidia") and key[-1] in ("runtime_type", "BinaryName"):
        raise ValueError(f"{name} cannot be set: gpunode points the nvidia runtimes at each host's toolkit")
    if key == keys.DEFAULT_NAME and value.startswith("nvidia"):
        raise ValueError(f"{name} cannot name an nvidia runtime; set gpu_default_runtime=true instead")
    if key == ("disabled_plugins",) and any("cri" in plugin.split(".") for plugin in value):
        raise ValueError(f"{name} cannot name CRI, without which no pod runs")


def _meant(key: Key) -> str:
    """Return the known name that is closest to the first unknown part of the key, or ""."""
    patterns = [one.pattern for one in keys.all_known() if one.type != "a"]
    for depth, part in enumerate(key):
        names = {name.lower(): name for pattern in patterns for name in pattern[depth : depth + 1]}
        if part not in names.values() and "*" not in names:
            beside = [*names, *(["sandbox_image"] if key[:depth] == keys.RUNTIME else [])]
            close = difflib.get_close_matches(part.lower(), beside, n=1, cutoff=0.85)
            return names.get(close[0], close[0]) if close else ""
        patterns = [pattern for pattern in patterns if keys.leads_to(key[: depth + 1], pattern)]
    return ""


def _has_type(value: Any, kind: str) -> bool:
    match kind:
        case "b":
            return isinstance(value, bool)
        case "i":
            return type(value) is int and toml.fits_64_bits(value)
        case "f":
            return type(value) is float and math.isfinite(value)
        case "l":
            return isinstance(value, list) and all(_has_type(item, "") for item in value)
        case "t":
            return isinstance(value, list) and all(map(_is_flat_table, value))
        case "a":
            return any(_has_type(value, other) for other in ("", "b", "i", "f", "l"))
    return isinstance(value, str) and not (
        re.search(r"[\0\ud800-\udfff]", value) or PLACEHOLDER.search(value)
    )


def _is_flat_table(table: Any) -> bool:
    return isinstance(table, dict) and all(
        re.fullmatch(r"[a-z_]+", str(name)) and _has_type(value, "a") for name, value in table.items()
    )
