"""Limits on what gpunode parses. Real files have a few KiB, a few hundred values and eight levels."""

from collections.abc import Iterator
from typing import Any

from gpunode.errors import BadFileError, LimitError
from gpunode.onhost.encoding import UTF_16_MARKS

MAX_DEPTH = 32
MAX_EDITED_BYTES = 256 * 1024  # TOML and Go templates
MAX_TOML_VALUES = 5_000  # tomlkit takes time in their square.
MAX_YAML_BYTES = 1024 * 1024  # CDI specs grow with the GPUs and their MIG slices.
MAX_YAML_VALUES = 50_000

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is gpunode's limit"


def check_text(text: str, most_bytes: int) -> None:
    """Raise `BadFileError` if the text is UTF-16 or too large."""
    if text.startswith(UTF_16_MARKS):
        raise BadFileError("the file is UTF-16; save it as UTF-8", 1)
    if len(text) > most_bytes or len(text.encode("utf-8", "replace")) > most_bytes:
        raise LimitError(f"larger than {most_bytes >> 10} KiB, which is gpunode's limit for such a file")


def check_growth(edited: str) -> None:
    """Raise `BadFileError` if an edit made the text too large for gpunode to read again."""
    if len(edited.encode("utf-8", "replace")) > MAX_EDITED_BYTES:
        raise BadFileError(
            f"the change would make the file larger than gpunode's limit of {MAX_EDITED_BYTES >> 10} KiB"
        )


def line_of(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def values_in(document: Any) -> Iterator[Any]:
    """Yield every value, level by level. Raise `LimitError` if the document nests too deeply."""
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        yield from level
        nodes = [value for value in level if isinstance(value, dict | list)]
        level = [child for node in nodes for child in (node.values() if isinstance(node, dict) else node)]
    if level:
        raise LimitError(TOO_DEEP)


def check_depth(document: Any) -> None:
    for _ in values_in(document):
        pass
