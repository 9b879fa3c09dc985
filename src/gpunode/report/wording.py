"""Counts and lists, in few words."""

import re
from collections.abc import Sequence

SHORTEST_RANGE = 4
MOST_NAMED = 12
_NUMBERED = re.compile(r"(.*?)(?<![0-9])([0-9]{1,9})([^0-9]*)", re.DOTALL)
_ORDINARY_OPENING = re.compile(r"(an?|after|another|it|its|no|only|root|the|this|two|with) ")


def capitalised(message: str) -> str:
    """Return the message with a capital first letter, unless it begins with a name such as `sudo`."""
    return message[0].upper() + message[1:] if _ORDINARY_OPENING.match(message) else message


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def and_list(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def some_of(names: Sequence[str], most: int | None) -> str:
    if most is None or len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most} more"


def host_list(names: Sequence[str], most: int | None) -> str:
    """List hosts, with ranges such as `gpu-[001-500]` as in Slurm. With no limit, name each host."""
    if most is None:
        return ", ".join(names)
    runs: dict[str | None, list[str]] = {}  # By the name that would continue each.
    ordered = []
    for name in sorted(names, key=_natural):
        run = runs.pop(name, [])
        if not run:
            ordered.append(run)
        run.append(name)
        runs[_successor(name)] = run
    terms = [part for run in ordered for part in ([run] if len(run) >= SHORTEST_RANGE else zip(run))]
    left_out = sum(map(len, terms[most:]))
    return ", ".join(map(_range, terms[:most])) + (f" and {left_out} more" if left_out else "")


def host_names(names: Sequence[str], in_full: bool = False) -> str:
    """Name each host, or give ranges if there are more than `MOST_NAMED`."""
    return host_list(names, None if in_full or len(names) <= MOST_NAMED else MOST_NAMED)


def lines_of(diff: str) -> list[str]:
    """Split a diff at its line feeds alone. `splitlines` would also split at other characters of a file."""
    return diff.split("\n")[:-1]


def _split(name: str) -> tuple[str, str, str]:
    """Split a name around its last number."""
    found = _NUMBERED.fullmatch(name)
    return (found[1], found[2], found[3]) if found else (name, "", "")


def _natural(name: str) -> tuple[str, str, int]:
    start, number, end = _split(name)
    return start, end, int(number or 0)


def _successor(name: str) -> str | None:
    start, number, end = _split(name)
    return f"{start}{int(number) + 1:0{len(number)}}{end}" if number else None


def _range(run: Sequence[str]) -> str:
    start, first, end = _split(run[0])
    return f"{start}[{first}-{_split(run[-1])[1]}]{end}" if len(run) > 1 else run[0]
