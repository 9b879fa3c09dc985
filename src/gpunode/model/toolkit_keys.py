"""The keys of the toolkit's `config.toml`, as far as a wrong key or value would break containers."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

from gpunode.formats import limits, toml, typed
from gpunode.onhost.redact.masking import scrub, starred

ACCEPT_ENVVAR = ("accept-nvidia-visible-devices-envvar-when-unprivileged",)
ACCEPT_MOUNTS = ("accept-nvidia-visible-devices-as-volume-mounts",)
DRIVER_ROOT = ("nvidia-container-cli", "root")
LDCONFIG = ("nvidia-container-cli", "ldconfig")
NO_CGROUPS = ("nvidia-container-cli", "no-cgroups")
LDCONFIG_FROM_IMAGE = ("features", "allow-ldconfig-from-container")
LOG_LEVEL = ("nvidia-container-runtime", "log-level")
MODE = ("nvidia-container-runtime", "mode")
MODES = ("auto", "legacy", "cdi", "jit-cdi", "csv")

# A value of the wrong type fails every container on the runtime, GPU or not.
TYPES: dict[str, type] = {
    ACCEPT_ENVVAR[0]: bool,
    ACCEPT_MOUNTS[0]: bool,
    "disable-require": bool,
    "supported-driver-capabilities": str,
    "swarm-resource": str,
    "nvidia-container-cli.debug": str,
    "nvidia-container-cli.environment": list,
    "nvidia-container-cli.ldcache": str,
    "nvidia-container-cli.ldconfig": str,
    "nvidia-container-cli.load-kmods": bool,
    "nvidia-container-cli.no-cgroups": bool,
    "nvidia-container-cli.no-pivot": bool,
    "nvidia-container-cli.path": str,
    "nvidia-container-cli.root": str,
    "nvidia-container-cli.user": str,
    "nvidia-container-runtime.debug": str,
    "nvidia-container-runtime.log-level": str,
    "nvidia-container-runtime.mode": str,
    "nvidia-container-runtime.runtimes": list,
    "nvidia-container-runtime.modes.cdi.annotation-prefixes": list,
    "nvidia-container-runtime.modes.cdi.default-kind": str,
    "nvidia-container-runtime.modes.cdi.spec-dirs": list,
    "nvidia-container-runtime.modes.csv.mount-spec-path": str,
    "nvidia-container-runtime.modes.legacy.cuda-compat-mode": str,
    "nvidia-container-runtime-hook.path": str,
    "nvidia-container-runtime-hook.skip-mode-detection": bool,
    "nvidia-ctk.path": str,
}
# A newer toolkit may well have these in other tables.
COMMON_WORDS = ("path", "debug", "mode", "root", "user")
TYPE_NAMES = {bool: "true or false", str: "a string", list: "a list of strings", dict: "a table"}
TABLES = {"features", *(name[:end] for name in TYPES for end in range(len(name)) if name[end] == ".")}


def checked_toolkit_values(values: Any) -> dict[toml.Key, Any]:
    """Validate dotted names or nested tables. Keys of newer toolkits pass, unless they look like typos."""
    if not isinstance(values, Mapping):
        raise ValueError(
            'should map dotted keys to values, like {"nvidia-container-cli.no-cgroups": false}; '
            "--data takes that as JSON, inside single quotes"
        )
    try:
        leaves = list(toml.leaves(values))
    except RecursionError:
        raise ValueError(limits.TOO_DEEP) from None
    checked = {}
    for path, value in leaves:
        name = ".".join(map(str, path))
        key = tuple(name.split("."))
        _check_name(name, key)
        checked[key] = _as_typed(name, key, list(value) if isinstance(value, tuple) else value)
        _check_value(name, key, checked[key])
    return dict(sorted(checked.items()))  # So that a saved plan, which sorts them, gives the same diff.


def _as_typed(name: str, key: toml.Key, value: Any) -> Any:
    wanted = _type_of(key)
    try:
        if wanted is str or (wanted is None and isinstance(value, float)):
            typed.refuse_number(value, f'gpu_toolkit_config={{"{name}": {{}}}}')
        for item in value if isinstance(value, list) and wanted is list else []:
            typed.refuse_number(item, f'gpu_toolkit_config={{"{name}": [{{}}]}}')
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None
    return typed.boolean(value) if wanted is bool else typed.one_of(value, MODES) if key == MODE else value


def _check_name(name: str, key: toml.Key) -> None:
    # go-toml 1 takes no escapes in a table's name, and a file that it refuses fails every container.
    if not all(re.fullmatch(r"[A-Za-z0-9_-]+", part) for part in key):
        raise ValueError(f"{name!r} is not a dotted key of letters, digits, - and _")
    if len(key) >= limits.MAX_DEPTH:
        raise ValueError(f"{key[0]} is {limits.TOO_DEEP}")
    if name in TYPES:
        return
    if name in TABLES:
        raise ValueError(f"{name} is a table; name a key inside it")
    # The toolkit would ignore these without a word.
    plain = "." + name.lower().replace("_", "-")
    meant = [known for known in TYPES if f".{known}".endswith(plain) or plain.startswith(f".{known}.")]
    meant += [
        known
        for known in TYPES
        if known.rpartition(".")[2] == key[-1] or known.rpartition(".")[0] == name.rpartition(".")[0]
        if difflib.get_close_matches(key[-1], [known.rpartition(".")[2]], cutoff=0.8)
        and difflib.get_close_matches(name, [known], cutoff=0.9)
    ]
    if meant:
        raise ValueError(f"the toolkit has no key {name}; did you mean {meant[0]}?")


def _shown(name: str, value: Any) -> str:
    return starred(scrub(f"{name}={value!r}")).removeprefix(f"{name}=")


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _type_of(key: toml.Key) -> type | None:
    name = ".".join(key)
    if name in TABLES:
        return dict
    return TYPES.get(name, bool if key[0] == "features" and not places_meant(key) else None)


def places_meant(key: toml.Key) -> list[toml.Key]:
    """Return where the toolkit would read a key that it ignores: in another table, or with dashes."""
    known = [tuple(name.split(".")) for name in TYPES]
    if (*key[:-1], key[-1].lower()) in known:
        return []
    dashed = tuple(".".join(key).replace("_", "-").split("."))
    if dashed in known:
        return [dashed]
    # A dotted key, too, belongs to the header above it.
    by_ending = [place for place in known if dashed[-len(place) :] == place]
    by_name = [place for place in known if place[-1] == dashed[-1] and place[-1] not in COMMON_WORDS]
    return by_ending or by_name


def type_problem(key: toml.Key, value: Any) -> str | None:
    name = ".".join(key)
    wanted = _type_of(key)
    if wanted and not (_is_string_list(value) if wanted is list else isinstance(value, wanted)):
        return f"{name} should be {TYPE_NAMES[wanted]}, not {_shown(name, value)}"
    return None


def _check_value(name: str, key: toml.Key, value: Any) -> None:
    if problem := type_problem(key, value):
        raise ValueError(problem)
    if not (_is_string_list(value) or isinstance(value, bool | int | str)):
        raise ValueError(
            f"{name} should be a string, a number, a boolean or a list of strings, not {_shown(name, value)}"
        )
    if isinstance(value, int) and not toml.fits_64_bits(value):
        raise ValueError(f"{name} does not fit in 64 bits")
    texts = value if isinstance(value, list) else [str(value)]
    if any(re.search(r"[\0\ud800-\udfff]", text) for text in texts):
        raise ValueError(f"{name} holds a NUL or a byte that is not UTF-8, which the toolkit cannot use")
    line = f"{toml.dotted(key)} = {toml.literal(value)}"
    if not isinstance(value, int) and starred(scrub(line)) != line:  # The plan would show it.
        raise ValueError(
            f"{name} seems to hold a secret, which a plan would show; set that key on the host by hand"
        )
    if key == MODE and value not in MODES:
        raise ValueError(f"{name} should be one of {', '.join(MODES)}, not {_shown(name, value)}")
