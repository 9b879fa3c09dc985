"""What to hide in YAML and JSON."""

from typing import Dict, Iterator, List, Match, NamedTuple, Pattern, Set, Tuple

from ..encoding import WIRE_MARK
from . import allow_list
from . import text as secret_text
from .allow_list import Key
from .text import UNKNOWN, Span, all_of, ascii_pattern

NUMBER = ascii_pattern(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")  # JSON's.
MOST_ALIASES = 100

_STOPS = ("", r",\[\]{}")  # What else ends a plain scalar, outside brackets and inside them.
_PLAIN = r"[^\s:STOPS]*(?:(?::(?=\S)|[ \t]+(?=[^\s#:STOPS]|:\S))[^\s:STOPS]*)*"


def _token(stops: str) -> Pattern[str]:
    source = (
        r"(?P<line>[\r\n]\s*)|(?P<comment>#[^\r\n]*)|(?P<indicator>(?:[-?:]|---|\.\.\.|%YAML [0-9.]+)(?!\S))"
        r"|(?P<open>[\[{])|(?P<close>[\]}])|(?P<comma>,)"
        r"|(?P<property>[&*!][^\sSTOPS]*)|(?P<block>[|>][-+0-9]{0,2}(?=[ \t]*(?:#|\r|$)))"
        r"""|(?:(?P<quoted>"[^"\\]*(?:\\[\s\S][^"\\]*)*"|'[^']*(?:''[^']*)*')(?=[ \t]*(?:[,:#/\]}\r]|$))"""
        r"""|(?P<unclosed>["'][^\r\n]*)"""
        r"|(?P<plain>\S" + _PLAIN + r"))(?P<assigns>" + (r"\s*" if stops else r"[ \t]*") + ":)?"
    )
    return ascii_pattern(source.replace("STOPS", stops))


_TOKENS = [_token(stops) for stops in _STOPS]
_CONTINUATIONS = [
    ascii_pattern((r"(?!:\s)[^\s#STOPS]" + _PLAIN + r"(?P<assigns>[ \t]*:)?").replace("STOPS", stops))
    for stops in _STOPS
]
_NEXT_LINE = ascii_pattern(r"\s*[\r\n]([ \t]*)(?=\S)")
# YAML has more escapes than JSON.
_ODD_ESCAPE = ascii_pattern(
    r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})|(?P<kept>\\(?:[0aveNLP_ \t]|x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8})?)'
)
# No scalar may start with the first, and JSON has no comments.
_MISTAKE = ascii_pattern(r"(?P<kept>(?<![^\s\[{,])(?:[@`%|>]|//|/\*)|" + secret_text.LOOKALIKE + ")")
_TAG = ascii_pattern(r"!(?:!(?:str|int|bool|float|null|map|seq|binary))?")
_WORD = ascii_pattern(allow_list.WORD)
_LOOKS_LIKE_YAML = ascii_pattern(r"""(?:---|\{(?!\{)|["']?[\w+-]+["']?[ \t\xc2\xa0]*:)""")
_FIRST_STATEMENT = ascii_pattern(rf"^(?:{WIRE_MARK})?[ \t]*(?=[^\s#{WIRE_MARK[0]}])")


class _Value(NamedTuple):
    key: Key
    start: int
    end: int
    quote: str


class _Scanner:
    """A scanner that tracks keys. It checks values last, since an alias may give a value a second key."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = self.line_start = len(WIRE_MARK) if text.startswith(WIRE_MARK) else 0
        self.keys: List[Tuple[int, str]] = []  # Each with its column.
        self.brackets: List[Tuple[str, int]] = []  # Each with the number of keys above it.
        self.parent_column = 0
        self.is_value_due = self.line_has_key = False
        self.values: List[_Value] = []
        self.anchors: Dict[str, Key] = {}
        self.aliases: Set[Tuple[Key, Key]] = set()  # The key of the anchor, and that of its alias.

    @property
    def key(self) -> Key:
        is_known = self.is_value_due and 0 < len(self.keys) < secret_text.DEEPEST
        return tuple(name for _, name in self.keys) if is_known else UNKNOWN

    def spans(self) -> Iterator[Span]:
        while True:
            token = _TOKENS[bool(self.brackets)].search(self.text, self.position)
            if not token:
                break
            self.position, kind = token.end(), token.lastgroup
            if kind == "line":
                self.line_start = token.start() + len(token.group().rstrip(" \t"))
                self.line_has_key = False
            elif kind == "comment":
                yield from secret_text.in_comment(self.text, *token.span())
            elif kind == "property":
                yield from self._property(token)
            elif kind == "block":
                yield from self._block_scalar()
            elif kind in ("indicator", "open", "close", "comma"):
                self._follow(token)
            else:
                yield from self._scalar(token)
        for value in self.values:
            yield from self._in_value(value)

    def _leave(self, column: int) -> None:
        while self.keys and self.keys[-1][0] >= column:
            self.keys.pop()

    def _follow(self, token: Match[str]) -> None:
        if token.lastgroup == "open":
            if not self.is_value_due and (self.keys or self.brackets):
                self.keys.append((token.start() - self.line_start, "?"))
            self.brackets.append((token.group(), len(self.keys)))
        elif self.brackets:
            del self.keys[self.brackets[-1][1] :]
            if token.lastgroup == "close":
                self.brackets.pop()
        elif token.lastgroup == "indicator":
            self.parent_column = token.start() - self.line_start
            self._leave(self.parent_column + (token.group() == "-"))
        is_in_list = bool(self.brackets) and self.brackets[-1][0] == "["
        self.is_value_due = token.group() == "-" or (is_in_list and token.group() in "[,")

    def _property(self, token: Match[str]) -> Iterator[Span]:
        sign, name, key = token.group()[0], token.group()[1:], self.key
        if sign == "&":
            self.anchors[name] = key
        elif sign == "*" and name in self.anchors and len(self.aliases) < MOST_ALIASES:
            self.aliases.add((self.anchors[name], key[:-1] if key[-1] == "<<" else key))
        if not _TAG.fullmatch(token.group()):  # A password may start with any of these signs.
            yield from all_of(self.text, token.start() + 1, token.end())

    def _block_scalar(self) -> Iterator[Span]:
        start = end = secret_text.line_end(self.text, self.position, len(self.text))
        comment = self.text.find("#", self.position, start)
        if comment >= 0:
            yield from secret_text.in_comment(self.text, comment, start)
        line = _NEXT_LINE.match(self.text, end)
        start = line.end() if line else start
        while line and len(line.group(1)) > self.parent_column:
            end = secret_text.line_end(self.text, line.end(), len(self.text))
            line = _NEXT_LINE.match(self.text, end)
        self.values.append(_Value(self.key, min(start, end), end, "|"))
        self.position, self.is_value_due = end, False

    def _end_of_plain(self, end: int) -> int:
        while True:
            line = _NEXT_LINE.match(self.text, end)
            if not line or not (self.brackets or len(line.group(1)) > self.parent_column):
                return end
            more = _CONTINUATIONS[bool(self.brackets)].match(self.text, line.end())
            if not more or more.group("assigns"):
                return end
            end = more.end()

    def _scalar(self, token: Match[str]) -> Iterator[Span]:
        style = "quoted" if token.group("quoted") else "plain" if token.group("plain") else "unclosed"
        start, end = token.span(style)
        column, quote = start - self.line_start, "" if style == "plain" else self.text[start]
        # In `token: a: b` the second colon is part of a password that lacks its quotes.
        is_key = token.group("assigns") and (self.brackets or not self.line_has_key)
        if is_key:
            if self.brackets:
                del self.keys[self.brackets[-1][1] :]
            else:
                self._leave(column)
                self.parent_column, self.line_has_key = column, True
            name, table = secret_text.unquoted(self.text[start:end]), self.keys[-1][1] if self.keys else ""
            if name != "<<":
                yield from secret_text.in_key(
                    self.text, start, end, table, _ODD_ESCAPE if quote else _MISTAKE
                )
            self.keys.append((column, name.lower().rstrip("+")))  # k3s appends to a list by `name+`.
        else:
            if style == "plain" and not token.group("assigns"):
                end = self.position = self._end_of_plain(end)
            lacks_indent = not self.brackets and self.keys and column <= self.keys[-1][0]
            key = UNKNOWN if style == "unclosed" or lacks_indent or token.group("assigns") else self.key
            self.values.append(_Value(key, start + len(quote), end - (style == "quoted"), quote))
        self.is_value_due = bool(is_key)

    def _in_value(self, value: _Value) -> Iterator[Span]:
        text, (own, start, end, quote) = self.text, value
        keys = [own, *(alias + own[len(at) :] for at, alias in self.aliases if own[: len(at)] == at)]
        keeping = {'"': _ODD_ESCAPE, "": _MISTAKE}.get(quote)
        # A value of several lines may lack its closing quote, and so have swallowed other settings.
        for key in filter(None, keys) if secret_text.line_end(text, start, end) == end else ():
            if key in allow_list.YAML or (key in allow_list.YAML_WORDS and _WORD.fullmatch(text, start, end)):
                return secret_text.in_harmless(text, start, end)
            if key in allow_list.YAML_VARIABLES:
                return secret_text.in_variable(text, start, end, keeping)
        return all_of(text, start, end, keeping)


def in_yaml(text: str) -> Iterator[Span]:
    return _Scanner(text).spans()


def is_yaml(path: str, text: str) -> bool:
    """Return whether the file is YAML or JSON, by its name or else its text: k3s takes any file name."""
    if path.endswith((".yaml", ".yml", ".json", ".toml")):
        return not path.endswith(".toml")
    first = _FIRST_STATEMENT.search(text)
    return first is not None and _LOOKS_LIKE_YAML.match(text, first.end()) is not None
