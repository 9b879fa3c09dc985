"""Plain data as YAML that Helm and kubectl read back the same."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

# Go reads YAML 1.1, where these are booleans too.
_OLD_BOOLEANS = ("y", "n", "yes", "no", "on", "off")


def dump(data: Any) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 4096
    writer.dump(_styled(data), text)
    return text.getvalue()


def dump_all(documents: list[Any]) -> str:
    return "".join(f"---\n{dump(document)}" for document in documents)


def _styled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _styled(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_styled(child) for child in value]
    if not isinstance(value, str):
        return value
    if not value.replace("\n", "").isprintable() or value.lower() in ("true", "false", *_OLD_BOOLEANS):
        return DoubleQuotedScalarString(value)
    return LiteralScalarString(value) if "\n" in value else value
