"""Renders the Jinja2 files in `templates/`."""

import re
from functools import cache

import jinja2

from gpunode.formats import toml
from gpunode.resources import SHIPPED


def _unit_word(value: str) -> str:
    """One word of a systemd command line, safe from its `%` and `$` expansions."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    # systemd also ends a line at a carriage return, and refuses a unit that is not UTF-8.
    escaped = re.sub(r"[^ -~]", lambda found: _unit_bytes(found[0]), escaped)
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'


def _unit_bytes(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode("utf-8", "surrogateescape"))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SHIPPED / "templates"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    environment.filters.update(
        toml=toml.literal,
        toml_key=toml.dotted,
        # The escape is TOML's, and keeps Go from seeing an action in a path.
        go_toml=lambda value: toml.literal(value).replace("{", "\\u007B"),
        unit_word=_unit_word,
    )
    return environment


def render(name: str, **values: object) -> str:
    return _environment().get_template(name + ".j2").render(values)
