"""Fits a line to a terminal, and leaves whole what people copy from it."""

import re

# A path has no space in it, and a command or a quoted text counts as one word.
_WORD = re.compile(r"""\s*(?:`[^`]*`|(?<!\w)"[^"]*"|\S)+""")


class Verbatim(str):
    """A line of a file or of a program's output, which is never wrapped."""


def wrapped(line: str, width: int) -> list[str]:
    """Wrap a line. A word that is too long overhangs: the terminal folds it, and it copies as one line."""
    if isinstance(line, Verbatim) or len(line) <= width or line.isspace():
        return [line]
    indent = " " * (len(line) - len(line.lstrip(" ")) + 2)
    first, *words = _WORD.findall(line.rstrip())
    lines = [first]
    for word in words:
        if len(lines[-1]) + len(word) <= width:
            lines[-1] += word
        else:
            lines.append(indent + word.lstrip())
    return lines
