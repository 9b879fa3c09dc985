"""What the Tab key offers in a shell."""

import os
import shlex
from collections.abc import Iterable

import click
from click.shell_completion import CompletionItem, shell_complete, split_arg_string

VARIABLE = "_GPUNODE_COMPLETE"


def complete(command: click.Command, instruction: str) -> int:
    """Print a shell's completion script, or the completions that it asks for. Return the exit status."""
    if instruction == "bash_complete":
        _drop_values()
    if status := shell_complete(command, {}, "gpunode", VARIABLE, instruction):
        click.echo(f"gpunode: {VARIABLE} takes bash_source, zsh_source or fish_source", err=True)
    return status


def _drop_values() -> None:
    """Remove each `=` and its value, which bash hands over as two words that click would take for TARGET."""
    words, position = split_arg_string(os.environ["COMP_WORDS"]), int(os.environ["COMP_CWORD"])
    before = words[:position]
    while "=" in before[:-1]:
        del before[before.index("=") : before.index("=") + 2]
    os.environ.update(COMP_WORDS=shlex.join([*before, *words[position:]]), COMP_CWORD=str(len(before)))


def files(context: click.Context, parameter: click.Parameter, start: str) -> list[CompletionItem]:
    """Have the shell offer the names of files."""
    return [CompletionItem(start, type="file")]


def matching(words: Iterable[str], start: str) -> list[str]:
    """Return the words that begin with `start`."""
    found = sorted(word for word in words if word.startswith(start))
    # After a single match a shell adds a space, where the value of a setting has to follow.
    return [found[0][:-1], *found] if len(found) == 1 and found[0].endswith("=") else found
