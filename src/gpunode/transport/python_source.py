"""The pruning of a large, flat Python module to what its callers need."""

import re
from collections.abc import Iterable, Iterator

_CONTINUED = r".*\n(?:(?:[ \t#)\]}].*)?\n)*"
_DECORATORS = r"(?:@.*\n(?:(?:#.*)?\n)*)*"
# Definitions are found by their layout, since parsing the module would cost as much as the cut saves.
_DEFINITION = re.compile(
    rf"(?m)^(?:{_DECORATORS}(?:def|class) (\w+){_CONTINUED}|(\w+) *={_CONTINUED}|from \S+ import (\w+)\n)"
)
_WORD = re.compile(r"\w+")
_NO_NAME = ""


def needed_part(source: str, wanted: Iterable[str]) -> str:
    """Return `source` without the definitions that neither `wanted` nor its other statements lead to.

    What stays is unchanged. A module whose layout misleads the cut is returned whole.
    """
    pieces = list(_pieces(source))
    texts: dict[str, str] = {}
    for name, text in pieces:
        texts[name] = texts.get(name, "") + text
    needed: set[str] = set()
    reached = {_NO_NAME, *wanted}
    while new := (reached & texts.keys()) - needed:
        needed |= new
        reached = {word for name in new for word in _WORD.findall(texts[name])}
    part = "".join(text for name, text in pieces if name in needed)
    try:
        compile(part, "<part>", "exec")
    except SyntaxError:
        return source
    # A stray decorator would end up on the wrong definition.
    return source if re.search(r"(?m)^@", texts[_NO_NAME]) else part


def _pieces(source: str) -> Iterator[tuple[str, str]]:
    """Yield all of `source` in pieces, each with the name that it defines."""
    end = 0
    for found in _DEFINITION.finditer(source):
        yield _NO_NAME, source[end : found.start()]
        yield found[found.lastindex or 0], found[0]
        end = found.end()
    yield _NO_NAME, source[end:]
