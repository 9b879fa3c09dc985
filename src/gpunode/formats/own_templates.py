"""Validation of `gpu_templates`: each file is tried on sample values before any host is read."""

import difflib
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta, nodes

from gpunode.errors import BadFileError
from gpunode.formats import limits, templates, toml, toml_lines, yaml
from gpunode.formats.template_samples import SAMPLES
from gpunode.formats.templates import ENDING, TemplateError
from gpunode.onhost.encoding import bytes_to_wire, from_wire, without_mark

_NOT_FOR_SETTINGS = (
    "gpunode writes this file only on hosts that need it for nvidia, so most would not get your settings. "
    "Put them in gpu_containerd_config, which sets them on every host"
)


def checked_folder(value: Any) -> str:
    """Return the folder's absolute path. Raise `ValueError` if it, or a template in it, cannot be used."""
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\n" in str(value):
        raise ValueError("should be the path of a directory")
    folder = Path(os.path.abspath(os.path.expanduser(value)))
    try:
        files = [path for path in sorted(folder.iterdir()) if _is_template(path)]
        for path in files:
            with path.open("rb") as file:
                _check(path, file.read(limits.MAX_EDITED_BYTES + 1))
    except OSError as error:
        # An address with a password may have gone to the wrong setting.
        name = "the directory" if "@" in str(error.filename) else error.filename
        raise ValueError(f"{name} cannot be read: {error.strerror}") from None
    except (BadFileError, TemplateError) as error:
        raise ValueError(str(error)) from None
    if not files:
        raise ValueError(
            f"{folder} holds no template; run `gpunode init DIR --templates` to get copies of the templates"
        )
    return str(folder)


def _is_template(path: Path) -> bool:
    """Return whether the file replaces one of ours. Raise if it only seems meant to."""
    names = [name + ENDING for name in SAMPLES]
    if path.name in names:
        return True
    is_aside = path.name.startswith((".", "_")) or re.search(r"(~|\.(bak|orig|swp))$", path.name)
    close = difflib.get_close_matches(path.name.lower(), names, n=1, cutoff=0.8)
    if is_aside or not (close or path.suffix in (ENDING, ".tmpl", ".toml", ".jinja", ".jinja2")):
        return False
    hint = (
        f"did you mean {close[0]}?"
        if close
        else ("`gpunode init DIR --templates` writes a copy of every template")
    )
    if path.name.startswith("config"):
        hint = "containerd's settings go in gpu_containerd_config"
    raise BadFileError(f"gpunode has no template of this name; {hint}", path=str(path))


@lru_cache(maxsize=256)  # Most hosts of a run name the same folder.
def _check(path: Path, content: bytes) -> None:
    name, folder = path.name.removesuffix(ENDING), str(path.parent)
    sample = SAMPLES[name]
    try:
        limits.check_text(from_wire(bytes_to_wire(content)), limits.MAX_EDITED_BYTES)
        _check_source(content, name, folder)
        text = templates.render(name, folder, **sample.values)
        if lacking := [need.strip() for need in sample.needs if need not in text]:
            raise BadFileError(
                f"with sample values, the template's output lacks `{lacking[0]}`, which gpunode needs"
            )
        _check_result(name, text)
        switches_off = {key: False for key, value in sample.values.items() if value is True}
        _check_result(name, templates.render(name, folder, **{**sample.values, **switches_off}))
    except BadFileError as problem:
        raise problem.at(str(path)) from None


def _check_source(content: bytes, name: str, folder: str) -> None:
    try:
        tree = templates.environment(folder).parse(without_mark(content.decode()))
        unknown = meta.find_undeclared_variables(tree) - SAMPLES[name].values.keys()
    except UnicodeDecodeError as error:
        raise BadFileError(
            "the file is not UTF-8; save it as UTF-8", content.count(b"\n", 0, error.start) + 1
        ) from None
    except RecursionError:
        raise BadFileError("its expressions or blocks are nested too deeply") from None
    except jinja2.TemplateSyntaxError as error:
        hint = ". Go's own {{ }} go inside {% raw %}" if name.endswith(".tmpl") else ""
        raise BadFileError(
            f"not valid Jinja2: {str(error.message).rstrip('.')}{hint}", error.lineno
        ) from None
    # Also in a branch that the samples do not reach.
    for variable in (found for found in tree.find_all(nodes.Name) if found.name in unknown):
        given = ", ".join(SAMPLES[name].values) or "no variables"
        raise BadFileError(f"{variable.name} is not defined; this template has {given}", variable.lineno)


def _check_result(name: str, text: str) -> None:
    keys: list[toml.Key] = []
    try:
        if name.endswith(".tmpl"):
            with_values = re.sub(r"= *\{\{.*?\}\}", "= 0", text)
            plain = re.sub(r"(?s)\{\{.*?\}\}", "", with_values)  # Without Go's actions.
            toml.parse_1_0(plain)
            keys = [statement.key for statement in toml_lines.statements(plain)]
        elif name.endswith(".yaml"):
            yaml.parse_mapping(text)
        elif name.endswith(".toml") or name == "crio-drop-in.conf":
            keys = [key for key, _ in toml.leaves(toml.parse_1_0(text))]
    except BadFileError as problem:
        where = f"line {problem.line} of " if problem.line else ""
        raise BadFileError(f"with sample values, {where}the template's output is {problem.reason}") from None
    is_expected = {
        "k3s-base.tmpl": lambda key: False,
        "k3s-handlers.tmpl": lambda key: key[3:5] == ("runtimes", "nvidia"),
        "k3s-drop-in.toml": lambda key: key[-1] in ("version", "default_runtime_name"),
    }.get(name)
    if is_expected and not all(map(is_expected, keys)):
        raise BadFileError(_NOT_FOR_SETTINGS)
