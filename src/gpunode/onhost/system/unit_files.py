"""A systemd service's files, and the command that they give."""

import os
import re
import shlex
from typing import Dict, Iterator, List, Tuple

from .tree import Tree

UNIT_DIRECTORIES = [
    "/etc/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
]
SYSTEM_SPECIFIERS = {
    "C": "/var/cache",
    "E": "/etc",
    "L": "/var/log",
    "S": "/var/lib",
    "t": "/run",
    "T": "/tmp",
    "V": "/var/tmp",
    "h": "/root",
    "u": "root",
    "U": "0",
    "%": "%",
}


def command_of(tree: Tree, name: str) -> Tuple[List[str], Dict[str, str]]:
    """Return the next start's command line and variables. They may hold secrets, so must stay here."""
    return command_in(tree, name, files_of(tree, name))[:2]


def files_of(tree: Tree, name: str) -> List[str]:
    fragments = [path for directory in UNIT_DIRECTORIES for path in tree.glob(directory + "/" + name)]
    drop_ins = {
        os.path.basename(path): path
        for directory in reversed(UNIT_DIRECTORIES)
        for path in tree.glob(f"{directory}/{name}.d/*.conf")
    }
    return fragments[:1] + [drop_ins[key] for key in sorted(drop_ins)] if fragments else []


def _assignments(text: str) -> Iterator[Tuple[str, str]]:
    without_comments = re.sub(r"(?m)^[ \t]*[#;].*\n?", "", re.sub(r"\r\n?", "\n", text))
    for line in re.sub(r"\\\n", " ", without_comments).splitlines():
        key, equals, value = line.partition("=")
        if equals:
            yield key.strip(), value.strip()


def _words(value: str) -> List[str]:
    try:
        return shlex.split(value)
    except ValueError:
        return value.split()


def _expand(value: str, unit: str) -> str:
    stem = unit.rpartition(".")[0]
    prefix, _, instance = stem.partition("@")
    specifiers = dict(SYSTEM_SPECIFIERS, n=unit, N=stem, p=prefix, i=instance, H=os.uname().nodename)
    return re.sub(r"%(.)", lambda match: specifiers.get(match.group(1), match.group()), value)


def _settings_in(tree: Tree, unit: str, paths: List[str]) -> Dict[str, List[str]]:
    settings: Dict[str, List[str]] = {}
    for path in paths:
        for key, value in _assignments(tree.text_or_empty(path)):
            settings[key] = [*settings.get(key, []), _expand(value, unit)] if value else []
    return settings


def named_in(tree: Tree, unit: str, paths: List[str]) -> Tuple[List[str], List[str]]:
    """Return the files that the unit needs to start, and every path that its pre-start steps name."""
    settings = _settings_in(tree, unit, paths)
    before = settings.get("ExecCondition", []) + settings.get("ExecStartPre", [])
    steps = before + settings.get("ExecStart", []) + settings.get("ExecStartPost", [])
    # A leading "-" makes a file or a step optional, and so keeps it from beginning with a slash.
    programs = [word.lstrip("@:+!") for step in steps for word in _words(step)[:1]]
    named = settings.get("EnvironmentFile", []) + programs
    required = [path for path in named if re.fullmatch(r"/[^*?%$]+", path)]
    return required, [path for step in before for path in re.findall(r"(?<![\w/.:])/[\w./+-]+", step)]


def command_in(tree: Tree, unit: str, paths: List[str]) -> Tuple[List[str], Dict[str, str], List[str]]:
    """Return a unit's argv, variables and environment files, from its files.

    `systemctl show` drops the quoting, and k3s overwrites its argv.
    """
    settings = _settings_in(tree, unit, paths)
    assignments = (word for line in settings.get("Environment", []) for word in _words(line))
    environment = dict(word.partition("=")[::2] for word in assignments)
    environment_files = [path.lstrip("-") for path in settings.get("EnvironmentFile", [])]
    for path in environment_files:
        for key, value in _assignments(tree.text_or_empty(path)):
            environment[key] = " ".join(_words(value))
    argv = []
    for word in _words("".join(settings.get("ExecStart", [])[:1])):
        if re.fullmatch(r"\$\w+", word):
            argv += _words(environment.get(word[1:], ""))
        else:
            argv.append(re.sub(r"\$\{(\w+)\}", lambda name: environment.get(name.group(1), ""), word))
    return argv, environment, environment_files
