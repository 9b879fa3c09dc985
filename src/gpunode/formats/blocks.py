"""gpunode's marked block inside someone else's file."""

import re

from gpunode.errors import BadFileError
from gpunode.formats import limits
from gpunode.onhost.encoding import BYTE_ORDER_MARK, without_mark

BEGIN = "# BEGIN gpunode"
END = "# END gpunode"

_MARK = re.compile(rf"(?m)(?:^|(?<=\A{BYTE_ORDER_MARK}))[ \t]*({BEGIN}|{END})(?![\w-]).*\n?")


def split(text: str) -> tuple[str, str, str]:
    """Return the text before the block, inside it and after it."""
    marks = list(_MARK.finditer(text))
    if not marks:
        return text, "", ""
    if [mark[1] for mark in marks] != [BEGIN, END]:
        line = limits.line_of(text, marks[-1].start())
        raise BadFileError(f'expected one "{BEGIN}" line and then one "{END}" line', line)
    begin, end = marks
    return text[: begin.start()], text[begin.end() : end.start()], text[end.end() :]


def put(text: str, body: str) -> str:
    """Return the text with `body` as its block, which is appended if there is none."""
    before, inside, after = split(text)
    if before != text and inside.replace("\r\n", "\n") == body:
        return text  # Whatever an editor has made of its line endings.
    newline = "\r\n" if "\r\n" in text else "\n"
    if before == text and without_mark(text):
        before += newline if text.endswith("\n") else newline * 2
    edited = before + f"{BEGIN}\n{body}{END}\n".replace("\n", newline) + after
    limits.check_growth(edited)
    return edited
