"""Rendering of the Jinja2 files in `templates/`."""

from functools import cache

import jinja2

from gpunode.formats import toml
from gpunode.resources import SHIPPED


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
    )
    return environment


def render(name: str, **values: object) -> str:
    return _environment().get_template(name + ".j2").render(values)
