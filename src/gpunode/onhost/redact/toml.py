"""What to hide in TOML and its Go templates."""

import bisect
from typing import Iterator, List, Match, Optional, Tuple

from ..encoding import WIRE_MARK
from . import allow_list
from . import text as secret_text
from .allow_list import Key
from .text import DOUBLE_QUOTED, UNKNOWN, Span, all_of, ascii_pattern

_DIGITS = r"[0-9](?:_?[0-9])*"
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?"
# Numbers and dates: what stands without quotes.
NUMBER = ascii_pattern(
    r"[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])(?:[Tt ]TIME(?:[Zz]|[-+]TIME)?)?|TIME"
    r"|0x[0-9a-fA-F](?:_?[0-9a-fA-F])*|0o[0-7](?:_?[0-7])*|0b[01](?:_?[01])*"
    r"|[-+]?(?:inf|nan|(?!0[0-9_])DIGITS(?:\.DIGITS)?(?:[eE][-+]?DIGITS)?)".replace("TIME", _TIME).replace(
        "DIGITS", _DIGITS
    )
)

_PART = r"(?:[\w-]|\$\{\w+\})+|" + DOUBLE_QUOTED + r"|'[^'\r\n]*'"  # MicroK8s fills in `${NAME}`.
_KEY = r"(?P<key>(?:PART)(?:[ \t]*\.[ \t]*(?:PART))*)".replace("PART", _PART)
_PARTS = ascii_pattern(_PART)
_HEADER = ascii_pattern(r"\[\[?[ \t]*" + _KEY + r"[ \t]*\]\]?")
# A pasted line of base64 ends in `=`, and is no key.
_ASSIGNMENT = ascii_pattern(_KEY + r"(?:[ \t]+=|=(?![=\r\n]|\Z))")
# An unclosed string ends with its line, or with the file if it may have several lines.
_STRING = ascii_pattern(
    r'(""")([^"\\]*(?:(?:\\[\s\S]?|"(?!""(?!")))[^"\\]*)*)("""|\Z)'
    r"|(''')([\s\S]*?)('''(?!')|\Z)"
    r'|(")([^"\\\r\n]*(?:\\[^\r\n]?[^"\\\r\n]*)*)("?)'
    r"|(')([^'\r\n]*)('?)"
)
_BARE = ascii_pattern(r"""[^\s,\[\]{}#"']+(?: [0-9:.+Zz-]{5,40})?(?=(?P<ends>[ \t]*(?:[,\]}#\r]|$))?)""")
_NEXT = ascii_pattern(r"[^ \t]")
# Some releases of the engines know \e and \x, and some do not.
_ODD_ESCAPE = ascii_pattern(
    r'\\(?:[btnfr"\\]|[ \t]*\r?\n|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})'
    r"|(?P<kept>\\(?:e|x[0-9a-fA-F]{2})?)"
)
_MISTAKE = ascii_pattern(r"(?P<kept>^```|" + secret_text.LOOKALIKE + ")")


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = len(WIRE_MARK) if text.startswith(WIRE_MARK) else 0
        self.begins_line = True
        self.is_own = False  # Whether `gpu_containerd_config` wrote this line.
        self.table: Key = ()
        self.key: Optional[Key] = None  # Of the value that is due.
        self.open: List[Tuple[str, Key]] = []  # Each bracket, and the key of what it holds.

    def spans(self) -> Iterator[Span]:
        while True:
            found = _NEXT.search(self.text, self.position)
            if not found:
                return
            start, self.position = found.span()
            if found.group() in "\r\n":
                self.begins_line, self.key = True, None
            elif self.begins_line and self.text.startswith(allow_list.REPLACED_MARK, start):
                # Masked as the setting that it was, so that it can become that again.
                self.position = start + len(allow_list.REPLACED_MARK)
            elif found.group() == "#":
                self.position = secret_text.line_end(self.text, start, len(self.text))
                # The bytes of a comment that are not UTF-8 stay, so that a fix can escape them.
                yield from secret_text.in_comment(self.text, start, self.position, secret_text.NOT_UTF_8)
            else:
                if self.begins_line:
                    line = self.text[start : secret_text.line_end(self.text, start, len(self.text))]
                    self.is_own = line.rstrip().endswith(allow_list.OWN_MARK)
                yield from self._token(start)
                self.begins_line = False

    def _token(self, start: int) -> Iterator[Span]:
        bracket, around = self.open[-1] if self.open else ("", self.table)
        if self.begins_line and not bracket and self.text[start] == "[":
            header = _HEADER.match(self.text, start)
            self.table = UNKNOWN
            if header:
                self.table, spans = self._key(header, ())
                return iter(spans)
            if "]" not in self.text[start : secret_text.line_end(self.text, start, len(self.text))]:
                return self._rest_of_line(start + 1)  # The bracket that is never closed stays.
        elif self.key is None and (self.begins_line or bracket == "{"):
            assignment = _ASSIGNMENT.match(self.text, start)
            if assignment and bracket == "[":  # The list was never closed, and may have swallowed headers.
                self.open, self.table, around = [], UNKNOWN, UNKNOWN
            if assignment:
                self.key, spans = self._key(assignment, around)
                return iter(spans)
        if self.key is None and not bracket:
            return self._rest_of_line(start)
        key, self.key = self.key or (around if bracket == "[" else UNKNOWN), None
        return self._value(start, key, bracket)

    def _key(self, found: Match[str], key: Key) -> Tuple[Key, List[Span]]:
        spans: List[Span] = []
        for part in _PARTS.finditer(self.text, *found.span("key")):
            spans += secret_text.in_key(self.text, part.start(), part.end(), "".join(key[-1:]), _ODD_ESCAPE)
            name = secret_text.unquoted(part.group()).lower()
            key = (*key, name) if len(key) < secret_text.DEEPEST else UNKNOWN
        self.position = found.end()
        return key, spans

    def _rest_of_line(self, start: int) -> Iterator[Span]:
        self.position = secret_text.line_end(self.text, start, len(self.text))
        return all_of(self.text, start, self.position, _MISTAKE)

    def _value(self, start: int, key: Key, bracket: str) -> Iterator[Span]:
        first = self.text[start]
        if first in "[{":
            self.open.append((first, UNKNOWN if first == bracket == "[" else key))
        elif first in "]}" and bracket:
            self.open.pop()
        elif first in "\"'":
            yield from self._string(start, key)
        elif first != "," or not bracket:
            bare = _BARE.match(self.text, start)
            if not bare or not (bracket or bare.group("ends") is not None):
                yield from self._rest_of_line(start)
                return
            self.position = bare.end()
            if not NUMBER.fullmatch(bare.group()):
                # It lacks its quotes, so a comma or a bracket after it may be part of it.
                is_word = bracket or secret_text.TRIVIAL.fullmatch(bare.group())
                yield from (
                    all_of(self.text, start, bare.end(), _MISTAKE) if is_word else self._rest_of_line(start)
                )
            elif not self._is_harmless(key):
                yield from _number(self.text, start, bare.end())

    def _is_harmless(self, key: Key) -> bool:
        is_header = key[-2:-1] == ("headers",)  # Those may have any name.
        return key in allow_list.TOML or (self.is_own and not is_header and key in allow_list.OWN_TOML)

    def _string(self, start: int, key: Key) -> Iterator[Span]:
        string = _STRING.match(self.text, start)
        assert string and string.lastindex
        self.position = string.end()
        quote, content, closer = string.group(*range(string.lastindex - 2, string.lastindex + 1))
        start, end = string.span(string.lastindex - 1)
        escapes = _ODD_ESCAPE if quote[0] == '"' and "\\" in content else None
        # A string that lacks its end runs on over the settings that follow it.
        is_whole = closer and not ("\n" in content and ("=" in content or "#" in content))
        if is_whole and self._is_harmless(key):
            return secret_text.in_harmless(self.text, start, end)
        if is_whole and key in allow_list.TOML_VARIABLES:
            return secret_text.in_variable(self.text, start, end, escapes)
        return all_of(self.text, start, end, escapes)


def _number(text: str, start: int, end: int) -> Iterator[Span]:
    digits = text[start:end].replace("_", "").lstrip("+-")
    if digits.isdigit() and (len(digits) > 19 or int(digits) >= 2**63 + (text[start] == "-")):
        return iter([(start, start + 9), (start + 9, end)])  # Two placeholders do not fit in 64 bits either.
    return all_of(text, start, end)


def in_toml(text: str) -> Iterator[Span]:
    return _Scanner(text).spans()


_ACTION = ascii_pattern(
    r"\{\{(?:-\s)?\s*(?:/\*(?P<comment>[\s\S]*?)(?:\*/\s*-?\}\}|\Z)"
    r"|(?P<code>(?:" + DOUBLE_QUOTED + r"|`[^`]*`|[^\"`{}]|\}(?!\})|[\"`](?=[^\r\n{]*\}\}))*?)\}\}|)"
)
_PRINTS_NOTHING = ascii_pattern(r"(?:if|range|with|define|block|end|else|template)\b|\$\w*\s*:?=")
_LITERAL = ascii_pattern(
    r"(?P<name>" + allow_list.IN_ACTION + r")"
    r'|"(?P<quoted>(?:[^"\\\n]|\\.)*)|`(?P<raw>[^`]*)'
    # A number, or a string that lacks a quote.
    r'|(?<![\w$.])(?P<bare>\w[^\s"`()|]*)'
)


def _in_action(text: str, action: Match[str]) -> Iterator[Span]:
    """Hide an action's literals. Keywords, fields and variables stay, so that it can still be followed."""
    if action.group("comment"):
        yield from all_of(text, *action.span("comment"))
    position, end = action.start(), action.end("code")
    while position < end:
        literal = _LITERAL.search(text, position, end)
        if not literal or not literal.lastgroup:
            return
        if literal.lastgroup != "name":
            yield from all_of(text, *literal.span(literal.lastgroup))
        position = literal.end() + (literal.lastgroup in ("quoted", "raw"))


def in_template(text: str) -> Iterator[Span]:
    def blank(action: Match[str]) -> str:
        """Replace an action with spaces or, if it prints, with digits, which fit a key, string or value."""
        code = action.group("code")
        return ("1" if code and not _PRINTS_NOTHING.match(code) else " ") * len(action.group())

    actions = list(_ACTION.finditer(text))
    for action in actions:
        yield from _in_action(text, action)
    ends = [action.end() for action in actions]
    for start, end in in_toml(_ACTION.sub(blank, text)):
        for number in range(bisect.bisect(ends, start), len(actions)):
            if actions[number].start() >= end:
                break
            yield from all_of(text, start, actions[number].start())
            start = actions[number].end()
        yield from all_of(text, start, end)
