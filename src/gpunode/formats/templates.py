"""Rendering of the Jinja2 files in `templates/`, or of those that the user has put in their place."""

import os
import traceback
from collections.abc import Callable
from functools import cache

import jinja2

from gpunode.errors import HostError
from gpunode.formats import toml
from gpunode.onhost.encoding import without_mark
from gpunode.resources import SHIPPED

ENDING = ".j2"


class TemplateError(HostError):
    """A template of the user's cannot be rendered. The text names its file and line."""


class _Loader(jinja2.FileSystemLoader):
    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        source, path, is_current = super().get_source(environment, template)
        return without_mark(source), path, is_current


@cache
def environment(folder: str | None) -> jinja2.Environment:
    found = jinja2.Environment(
        loader=_Loader([*filter(None, [folder]), SHIPPED / "templates"]),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    found.filters.update(
        toml=toml.literal,
        toml_key=toml.dotted,
        go_toml=toml.inert_literal,
    )
    return found


def is_replaced(name: str, folder: str | None) -> bool:
    return folder is not None and os.path.isfile(os.path.join(folder, name + ENDING))


def render(name: str, folder: str | None = None, /, **values: object) -> str:
    """Render the template of that name in `folder`, which is `gpu_templates`, or else gpunode's own."""
    try:
        return environment(folder).get_template(name + ENDING).render(values)
    except Exception as error:  # A template can raise whatever its expressions do.
        if folder is None:
            raise
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{frame.filename}:{frame.lineno}" for frame in frames if frame.filename.startswith(folder)]
        place = places[-1] if places else os.path.join(folder, name + ENDING)
        raise TemplateError(f"{place}: {error}") from None
