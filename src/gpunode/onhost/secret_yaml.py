"""Finds secrets in YAML and JSON."""

from typing import Iterator, Match, Pattern

from . import secret_text
from .secret_text import Span, ascii_pattern

_YAML_STOPS = ("", r",\[\]{}")  # What else ends a plain scalar, outside brackets and inside them.
_YAML_PLAIN = r"[^\s:STOPS]*(?:(?::(?=\S)|[ \t]+(?=[^\s#:STOPS]|:\S))[^\s:STOPS]*)*"


def _yaml_token(stops: str) -> Pattern[str]:
    source = (
        r"(?P<line>[\r\n]\s*)|(?P<comment>#)|(?P<indicator>[-?:](?!\S)|---(?!\S))"
        r"|(?P<open>[\[{]+)|(?P<close>[\]}]+)|(?P<comma>,)"
        r"|(?P<property>[&*!][^\sSTOPS]*)|(?P<block>[|>][-+0-9]{0,2}(?=[ \t]*(?:#|\r|$)))"
        r"""|(?:(?P<quoted>"[^"\\]*(?:\\[\s\S][^"\\]*)*"|'[^']*(?:''[^']*)*')(?=[ \t]*(?:[,:#\]}\r]|$))"""
        r"""|(?P<unclosed>["'][^\r\n]*)"""
        r"|(?P<plain>\S" + _YAML_PLAIN + r"))(?P<assigns>[ \t]*:)?"
    )
    return ascii_pattern(source.replace("STOPS", stops))


_YAML_TOKENS = [_yaml_token(stops) for stops in _YAML_STOPS]
_YAML_CONTINUATIONS = [
    ascii_pattern((r"(?!:\s)[^\s#STOPS]" + _YAML_PLAIN + r"(?P<assigns>[ \t]*:)?").replace("STOPS", stops))
    for stops in _YAML_STOPS
]
_YAML_ESCAPED = ascii_pattern(r'(?:[^\\]+|\\(?:[0abtnvfreNLP_/"\\\s]|x[0-9a-fA-F]{2}|[uU][0-9a-fA-F]{4}))*')
_YAML_LINE = ascii_pattern(r"\s*[\r\n]([ \t]*)(?=\S)")
_YAML_ALIAS = ascii_pattern(r"\*([^\s,\[\]{}]+)")
_YAML_ANCHOR = ascii_pattern(r"&([^\s,\[\]{}]+)")
_YAML_SECRET_ALIAS = ascii_pattern(secret_text.NAME + r"[\"']?[ \t]*:[ \t]+\*([\w.-]+)")
_YAML_COMMENTS = ascii_pattern(secret_text.COMMENTS)
_LOOKS_LIKE_YAML = ascii_pattern(r"""(?:---|\{(?!\{)|["']?[\w+-]+["']?[ \t]*:)""")
_FIRST_STATEMENT = ascii_pattern(r"^(?:\xef\xbb\xbf)?[ \t]*(?=[^\s#\xef])")
_BYTE_ORDER_MARK = "\xef\xbb\xbf"


class YamlScanner:
    """Hides every scalar that is a value under a secret's key, however deep."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = self.line_start = len(_BYTE_ORDER_MARK) * text.startswith(_BYTE_ORDER_MARK)
        self.begins_line = True
        self.brackets = self.parent_column = 0
        self.in_secret = self.on_secret_line = self.hides_next = False
        self.secret_column = self.secret_brackets = 0
        self.links = set(_YAML_ALIAS.findall(text)) & set(_YAML_ANCHOR.findall(text))
        self.secret_anchors = {"&" + name for name in _YAML_SECRET_ALIAS.findall(text)}

    def spans(self) -> Iterator[Span]:
        while True:
            token = _YAML_TOKENS[self.brackets > 0].search(self.text, self.position)
            if not token:
                return
            self.position, kind = token.end(), token.lastgroup
            if kind == "line":
                self.line_start = token.start() + len(token.group().rstrip(" \t"))
                self.begins_line, self.on_secret_line = True, False
                continue
            if kind == "comment":
                yield from self._comment(token.start())
                continue
            self._follow_structure(token)
            if kind == "property":
                self.hides_next = self.hides_next or token.group() in self.secret_anchors
                if self.in_secret and token.group()[1:] not in self.links:
                    yield token.start() + 1, token.end()  # A password that starts with `*`, `&` or `!`.
            elif kind == "block":
                yield from self._block_scalar()
            elif kind in ("quoted", "unclosed", "plain", "assigns"):
                yield from self._scalar(token)

    def _follow_structure(self, token: Match[str]) -> None:
        kind, column = token.lastgroup, token.start() - self.line_start
        is_outside = self.begins_line and column + (token.group() == "-") <= self.secret_column
        # A scalar there that is no key is a value that lacks its indentation.
        if is_outside and not self.brackets and kind not in ("plain", "quoted", "unclosed"):
            self.in_secret = False
        self.begins_line = False
        if kind == "open":
            self.brackets += len(token.group())
        elif kind == "close":
            self.brackets = max(0, self.brackets - len(token.group()))
        elif kind in ("indicator", "assigns"):
            self.parent_column = column
        if self.secret_brackets and self.brackets - (kind == "comma") < self.secret_brackets:
            self.in_secret = False

    def _comment(self, start: int) -> Iterator[Span]:
        if self.on_secret_line and self.in_secret:  # It may be the rest of a password.
            self.position = secret_text.line_end(self.text, start, len(self.text))
            yield start + 1, self.position
        else:
            comments = _YAML_COMMENTS.match(self.text, start)
            self.position = comments.end() if comments else self.position
            yield from secret_text.in_comments(self.text, start, self.position)

    def _block_scalar(self) -> Iterator[Span]:
        start = end = secret_text.line_end(self.text, self.position, len(self.text))
        line = _YAML_LINE.match(self.text, end)
        while line and len(line.group(1)) > self.parent_column:
            end = secret_text.line_end(self.text, line.end(), len(self.text))
            line = _YAML_LINE.match(self.text, end)
        yield from secret_text.in_prose(self.text, self.position, start)
        yield from (
            [(start, end)]
            if self.in_secret or self.hides_next
            else secret_text.in_comments(self.text, start, end)
        )
        self.position, self.hides_next = end, False

    def _end_of_plain(self, end: int) -> int:
        while True:
            line = _YAML_LINE.match(self.text, end)
            if not line or not (self.brackets or len(line.group(1)) > self.parent_column):
                return end
            more = _YAML_CONTINUATIONS[self.brackets > 0].match(self.text, line.end())
            if not more or more.group("assigns"):
                return end
            end = more.end()

    def _scalar(self, token: Match[str]) -> Iterator[Span]:
        style = "quoted" if token.group("quoted") else "plain" if token.group("plain") else "unclosed"
        start, end = token.span(style)
        start, end = start + (style != "plain"), end - (style == "quoted")
        if style == "plain" and not token.group("assigns"):
            end = self.position = self._end_of_plain(end)
        # In `token: a: b` the second colon is part of a password that lacks its quotes.
        is_key = token.group("assigns") and not (self.on_secret_line and not self.brackets)
        if not is_key and (self.in_secret or self.hides_next):
            start += style == "plain" and self.text[start] in "@`%|>"  # No scalar may start so.
            yield from secret_text.keeping_bad_escape(self.text, start, end, _YAML_ESCAPED)
        elif end - start >= secret_text.SHORTEST:
            # The lines of a scalar are folded into one, so a value runs to its end.
            yield from secret_text.by_shape(self.text, start, end)
            assignment = secret_text.first_assignment(self.text, start, end)
            yield from [(assignment.end(), end)] if assignment else []
        is_secret = self.text[start:end] == "t" or secret_text.SECRET_KEY.search(self.text, start, end)
        if is_key and is_secret and not self.in_secret:  # `t` is short for k3s's `token`.
            self.in_secret = self.on_secret_line = True
            self.secret_column, self.secret_brackets = self.parent_column, self.brackets
        self.hides_next = not is_key and bool(secret_text.SECRET_FLAG.match(self.text, start, end))


def is_yaml(path: str, text: str) -> bool:
    """k3s takes a file of any name."""
    first = _FIRST_STATEMENT.search(text)
    looks_like_it = first is not None and _LOOKS_LIKE_YAML.match(text, first.end()) is not None
    return looks_like_it or path.endswith((".yaml", ".yml", ".json"))
