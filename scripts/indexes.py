"""Writes what `explain`, `--help` and completion read in place of the rules and commands: `make docs`."""

import dataclasses
import inspect
import json
from pathlib import Path
from typing import Any

import click

from gpunode.cli import outline
from gpunode.cli.group import gpunode
from gpunode.model.settings import KEYS
from gpunode.rules.explain import index
from gpunode.rules.registry import all_rules
from gpunode.rules.rule import RuleText

# For the parameters whose type does not say.
TAKES = {"target": "file", "key": "file", "directory": "folder", "data": "settings", "words": "rules"}


def _rules() -> list[dict[str, Any]]:
    names = [field.name for field in dataclasses.fields(RuleText)]
    return [{name: getattr(rule, name) for name in names} for rule in all_rules().values()]


def _takes(parameter: click.Parameter, words: dict[str, list[str]]) -> str:
    name, kind = str(parameter.name), parameter.type
    if isinstance(parameter, click.Option) and parameter.is_flag:
        return "nothing"
    if isinstance(kind, click.Choice):
        words[name] = list(kind.choices)
        return name
    if isinstance(kind, click.Path):
        return "file" if kind.file_okay else "folder"
    return TAKES.get(name, "file" if kind.name == Path.__name__ or parameter.metavar == "FILE" else "text")


def _parameter(parameter: click.Parameter, words: dict[str, list[str]]) -> dict[str, Any]:
    described = {"names": parameter.opts, "takes": _takes(parameter, words)}
    if isinstance(parameter, click.Option):
        return {**described, "repeats": parameter.multiple, "help": parameter.help}
    return described


def _command(command: click.Command, words: dict[str, list[str]]) -> dict[str, Any]:
    described: dict[str, Any] = {
        "help": inspect.cleandoc(command.help or "").partition("\n\n")[0],
        "parameters": [_parameter(one, words) for one in command.params],
    }
    if isinstance(command, click.Group):
        context = click.Context(command)
        below = {name: command.get_command(context, name) for name in command.list_commands(context)}
        described["commands"] = {name: _command(one, words) for name, one in below.items() if one}
    return described


def contents() -> dict[Path, str]:
    words = {"rules": sorted(all_rules()), "settings": [f"{key}=" for key in sorted(KEYS)]}
    documents = {index.FILE: _rules(), outline.FILE: {"gpunode": _command(gpunode, words), "words": words}}
    return {path: json.dumps(document, indent=1) + "\n" for path, document in documents.items()}


if __name__ == "__main__":
    for path, text in contents().items():
        path.write_text(text, encoding="utf-8")
