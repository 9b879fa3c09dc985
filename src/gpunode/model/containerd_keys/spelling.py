"""How a value is written, and how it then comes back from a host.

A plan holds each value masked, as the host will show it. The host gets the secrets apart from the text.
"""

from collections.abc import Mapping
from typing import Any

from gpunode.formats import toml
from gpunode.formats.toml import Key
from gpunode.onhost.encoding import from_wire, to_wire
from gpunode.onhost.redact.allow_list import OWN_MARK
from gpunode.onhost.redact.masking import mask


def literal(value: Any) -> str:
    """Spell a value in TOML with no brace in its texts, so that no template sees an action or a `${...}`."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {literal(item)}" for name, item in value.items()) + "}"
    return toml.inert_literal(value)


def _masked(key: Key, value: Any, mark: str) -> tuple[Any, dict[str, str]]:
    text, hidden = mask("config.toml", to_wire(f"{toml.dotted(key)} = {literal(value)}  {mark}"))
    spelled = text.partition(" = ")[2]
    secrets = {name: secret for name, secret in hidden.items() if name in spelled}
    return toml.parse(f"value = {from_wire(spelled)}")["value"], secrets


def shown(key: Key, value: Any) -> Any:
    """Return the value as a host shows it on a line of ours."""
    return _masked(key, value, OWN_MARK)[0]


def matches(seen: Any, key: Key, value: Any) -> bool:
    """Return whether what a host shows is this value, on a line of ours or on someone else's."""
    return any(toml.same(seen, form) for form in (value, shown(key, value), _masked(key, value, "")[0]))


def secrets_of(values: Mapping[Key, Any]) -> dict[str, str]:
    """Return what the placeholders in these values hide, as wire text."""
    hidden = (_masked(key, value, OWN_MARK)[1] for key, value in values.items())
    return {name: secret for found in hidden for name, secret in found.items()}
