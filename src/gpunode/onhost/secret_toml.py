"""Finds secrets in TOML and its Go templates. `NAME=value` lines differ only as broken TOML does."""

import re
from typing import Iterator, List, Match, Tuple

from . import secret_text
from .secret_text import Span, ascii_pattern

# An unclosed string ends with its line, or with the file if it may have several lines.
_TOML_STRING = (
    r'(?P<string>"""[^"\\]*(?:(?:\\[\s\S]?|"(?!""))[^"\\]*)*(?:"{3,5}|\Z)'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)|" + secret_text.DOUBLE_QUOTED + r"?|'[^'\n]*'?)"
)
_TOML_TOKEN = ascii_pattern(
    "|".join(
        [
            r"(?P<comments>" + secret_text.COMMENTS + ")",
            _TOML_STRING + r"(?P<assigns>[ \t]*[=:][ \t]*)?",
            r"(?P<url>://[^\s\"']*)",
            # Also where the `=` is missing, or the value has slipped onto the next line.
            secret_text.NAME + secret_text.GAP + r"(?:=\s+(?=[\"'][^=\n]*$)|[=:][ \t]*|[ \t](?=[\"']))",
            secret_text.FLAG + r"[ \t]+(?=[^-=\s])",
        ]
    )
)
_TOML_ITEM = ascii_pattern(
    secret_text.COMMENT + r"|(?:" + _TOML_STRING + r"|(?P<bare>[^\s#\"'=,\[\]]+))(?P<assigns>[ \t]*=)?|[\[\]]"
)
_TOML_NEXT_ITEM = ascii_pattern(r"\s*,\s*(?=[\"'])")
_TOML_VALUE_END = r"[ \t\0]*(?:[,}\]#]|\r?$)"
_TOML_ENDS = ascii_pattern(_TOML_VALUE_END)
# No placeholder could stand for these: an inline table, a boolean, a number or a date.
_TOML_NOT_TEXT = ascii_pattern(
    r"\{(?!\{)|(?:true|false|0x[0-9a-fA-F_]+|0[ob][0-7_]+"
    r"|[-+]?(?:inf|nan|[0-9][0-9_]*(?:\.[0-9_]+)?(?:[eE][-+]?[0-9_]+)?)"
    r"|[0-9]{2,4}[-:][0-9]{2}[-:][0-9:.+TtZz -]{2,27})" + _TOML_VALUE_END
)
SECRET_NUMBER = ascii_pattern(r"(" + secret_text.NAME + r"[\"']?[ \t]*=[ \t]*)[-+]?[0-9][0-9_]*\b")
_TOML_ESCAPED = ascii_pattern(r'(?:[^\\]+|\\(?:[btnfre"\\]|[ \t]*\r?\n|x[0-9a-fA-F]{2}|[uU][0-9a-fA-F]{4}))*')
_TOML_ACTIONS = ascii_pattern(r"\0[ \t\0]*(?=[,}\]#]|\r?$)")


def _inside_quotes(token: Match[str]) -> Span:
    string, (start, end) = token.group("string"), token.span("string")
    quote = string[:3] if string[:3] in ('"""', "'''") else string[0]
    is_closed = len(string) >= 2 * len(quote) and string.endswith(quote)
    return start + len(quote), end - len(quote) * is_closed


def in_toml(text: str) -> Iterator[Span]:
    position = 0
    while True:
        token = _TOML_TOKEN.search(text, position)
        gap_end = token.start() if token else len(text)
        if gap_end - position >= secret_text.SHORTEST:
            yield from secret_text.by_shape(text, position, gap_end)
        if not token:
            return
        position, has_value = token.end(), True
        if token.group("comments"):
            yield from secret_text.in_comments(text, *token.span())
            has_value = False
        elif token.group("url"):
            yield from secret_text.in_prose(text, *token.span())
            has_value = False
        elif token.group("string"):
            start, end = _inside_quotes(token)
            yield from secret_text.in_prose(text, start, end)
            next_item = secret_text.SECRET_FLAG.match(text, start, end) and _TOML_NEXT_ITEM.match(
                text, position
            )
            position = next_item.end() if next_item else position
            has_value = bool(
                next_item or (token.group("assigns") and secret_text.SECRET_KEY.search(text, start, end))
            )
        if has_value:
            spans, position = _toml_value(text, position)
            yield from spans


def _toml_value(text: str, start: int) -> Tuple[List[Span], int]:
    """What to hide of the secret value at `start`, and where to go on from."""
    if text.startswith("[", start):
        return _toml_array(text, start)
    if _TOML_NOT_TEXT.match(text, start):
        return [], start
    actions = _TOML_ACTIONS.match(text, start)
    if actions:
        return [actions.span()], actions.end()
    item = _TOML_ITEM.match(text, start)
    spans = []
    if item and item.group("string"):
        first, last = _inside_quotes(item)
        spans, start = secret_text.keeping_bad_escape(text, first, last, _TOML_ESCAPED), item.end("string")
        if _TOML_ENDS.match(text, start):
            return spans, start
    end = secret_text.line_end(text, start, len(text))  # It lacks quotes, or holds one that is not escaped.
    return [*spans, (start, end)], end


def _toml_array(text: str, start: int) -> Tuple[List[Span], int]:
    spans: List[Span] = []
    depth = 0
    for item in _TOML_ITEM.finditer(text, start):
        if item.group("assigns") or item.group("bare") == "{":
            return spans, item.start()  # An inline table, or the key after an array left open.
        if item.group("string"):
            spans.append(_inside_quotes(item))
        elif item.group().startswith("#"):
            spans.append((item.start() + 1, item.end()))
        elif item.group("bare") and not _TOML_NOT_TEXT.match(item.group()):
            spans.append(item.span())
        depth += {"[": 1, "]": -1}.get(item.group(), 0)
        if not depth:
            return spans, item.end()
    return spans, len(text)


_ACTION = ascii_pattern(r"\{\{(?:-\s)?(?:/\*)?((?:(?!\{\{)[\s\S])*?)(?:\*/)?(?:\s-)?\}\}")
_GO_STRING = ascii_pattern(secret_text.DOUBLE_QUOTED + r"?|`[^`]*`?")
_NOT_ACTION = ascii_pattern(r"[^\0]+")


def in_template(text: str) -> Iterator[Span]:
    """The actions keep their keywords, or the template could no longer be followed."""
    blanked = _ACTION.sub(lambda action: "\0" * len(action.group()), text)
    spans = secret_text.without_overlaps(in_toml(blanked))
    for span in spans:
        yield from (piece.span() for piece in _NOT_ACTION.finditer(blanked, *span))
    for action in reversed(list(_ACTION.finditer(text))):
        yield from secret_text.in_prose(text, *action.span(1))
        while spans and spans[-1][0] >= action.end():
            spans.pop()
        if spans and spans[-1][1] > action.start():
            for string in _GO_STRING.finditer(text, *action.span(1)):
                if not re.fullmatch(r".(?:%[a-z]|base).", string.group()):
                    yield string.start() + 1, string.end() - 1
