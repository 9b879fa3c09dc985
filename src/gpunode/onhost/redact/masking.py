"""Placeholders for all that is not on the allow-list. A file leaves the host masked, and is refilled here.

A placeholder is a keyed hash, so the controller can tell equal values from unequal ones, in one file or in
two. Each run of gpunode makes a new key, and never shows or saves it.
"""

import errno
import hashlib
import itertools
import os
import re
from functools import lru_cache
from typing import Callable, Dict, Iterable, List, Optional, Pattern, Tuple

from ..encoding import WIRE_UTF_16_MARKS
from ..failure import Failure
from . import allow_list, lines, logs, toml, yaml
from . import text as secret_text
from .text import Span, ascii_pattern

# The second form stands for a number, and is one that fits in 64 bits.
PLACEHOLDER = re.compile(r"masked-[0-9a-f]{8}-[0-9]+-secret|86753[0-9]{13}")
MOST_PLACEHOLDERS = 100000
STARS = "***"

_QUOTED_PLACEHOLDER = ascii_pattern(r"""(["'`]{0,5})(""" + PLACEHOLDER.pattern + r""")(?=(["'`]{0,5}))""")
_NEEDS_ESCAPES = ascii_pattern(r"""["'`\\\x00-\x1f\x7f]|\{\{""")
_URL = ascii_pattern(r"(?<![\w+])(?!" + allow_list.PUBLIC_REPOSITORY + r")[\w+]{1,20}://[^\s\"'<>]+")
_BARE_KEY = ascii_pattern(r"[\w-]+")
_COMMENT = ascii_pattern(r"""[#;][^"']*\Z""")

run_key = os.urandom(16).hex()  # On a host, the controller's key takes its place.


def placeholder(number: int, is_number: bool) -> str:
    if is_number:
        return f"86753{number % 10**13:013d}"
    return f"masked-{number % 2**32:08x}-{(number >> 32) % 10**6}-secret"


def _merged(spans: Iterable[Span]) -> List[Span]:
    merged: List[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _replaced(text: str, spans: Iterable[Span], replacement: Callable[[str], str]) -> str:
    pieces, position = [], 0
    for start, end in _merged(spans):
        pieces += [text[position:start], replacement(text[start:end])]
        position = end
    return "".join(pieces) + text[position:]


def _scan(path: str, text: str) -> Tuple[Iterable[Span], Optional[Pattern[str]]]:
    """Return the spans to hide, and the pattern of a number in the file's format."""
    if text.startswith(WIRE_UTF_16_MARKS):
        return [(2, len(text))], None
    if path.endswith(".tmpl"):
        return toml.in_template(text), toml.NUMBER
    if lines.is_lines(path, text):
        return lines.in_lines(path, text), None
    if yaml.is_yaml(path, text):
        return yaml.in_yaml(text), yaml.NUMBER
    return toml.in_toml(text), toml.NUMBER


@lru_cache(maxsize=64)  # Several engines ask for one file.
def mask(path: str, text: str) -> Tuple[str, Dict[str, str]]:
    """Return the masked text, with its syntax kept, and what each placeholder hides. All is wire text."""
    found, number = _scan(path, text)
    spans = list(itertools.islice(found, MOST_PLACEHOLDERS + 1))
    if len(spans) > MOST_PLACEHOLDERS:
        raise OSError(errno.EFBIG, f"larger than {MOST_PLACEHOLDERS} values and comments", path)
    # Hidden like a secret, so that every placeholder in the result is one of ours.
    spans += [lookalike.span() for lookalike in PLACEHOLDER.finditer(text)]
    hidden: Dict[str, str] = {}

    def hide(secret: str) -> str:
        digest = hashlib.sha256((run_key + secret).encode("utf-8", "surrogatepass")).hexdigest()
        name = placeholder(int(digest, 16), bool(number and number.fullmatch(secret)))
        hidden[name] = secret
        return name

    return _replaced(text, spans, hide), hidden


def revealed(masked: str, known: Dict[str, str]) -> str:
    """Replace the placeholders that `known` has with what they hide."""
    return PLACEHOLDER.sub(lambda name: known.get(name.group(), name.group()), masked)


def starred(masked: str) -> str:
    """Replace every placeholder with stars, for a person to read."""
    return PLACEHOLDER.sub(STARS, masked)


def refill(path: str, masked: str, original: str, lenders: Iterable[Tuple[str, str]] = ()) -> str:
    """Put what was hidden of `original` into `masked`, which is an edit of its masked form.

    `lenders` are the paths and texts of other files, from which the edit copied values.
    """
    if PLACEHOLDER.search(path):
        raise Failure(f"Nothing was written, because gpunode masked part of the name {path} as a secret")
    sources = [(text, *mask(name, text)) for name, text in [*lenders, (path, original)]]
    hidden = {name: secret for _, _, own in sources for name, secret in own.items()}
    if any(revealed(unedited, hidden) != text for text, unedited, _ in sources):
        raise Failure(
            f"{path} was not written, because gpunode masked two secrets with the same placeholder; run again"
        )
    if not hidden.keys() >= set(PLACEHOLDER.findall(masked)):
        raise Failure(
            f"{path} was not written, because gpunode could not restore a secret that it had masked"
        )
    if not _keeps_quoting("\n".join(unedited for _, unedited, _ in sources), masked, hidden):
        raise Failure(
            f"{path} was not written, because the edit would change how a secret is quoted; make the change "
            "by hand"
        )
    return revealed(masked, hidden)


def _keeps_quoting(unedited: str, edited: str, hidden: Dict[str, str]) -> bool:
    """Return whether each secret fits the quotes that the controller chose for its placeholder."""
    places = set(_QUOTED_PLACEHOLDER.findall(unedited))
    for line in set(edited.splitlines()) - set(unedited.splitlines()):
        for place in _QUOTED_PLACEHOLDER.findall(_COMMENT.sub("", line)):
            before, name, after = place
            is_bare, is_as_it_was = not (before or after), place in places
            if _NEEDS_ESCAPES.search(hidden[name]) and (is_bare or not is_as_it_was):
                return False
            if is_bare and not (is_as_it_was or name.isdigit() or _BARE_KEY.fullmatch(hidden[name])):
                return False
    return True


def shown_key(key: str) -> str:
    """Mask one part of a key, which may be a URL with a login."""
    quoted = f"'{key}'"
    return _replaced(quoted, secret_text.in_key(quoted, 0, len(quoted), "", None), lambda _: STARS)[1:-1]


def shown_value(value: str) -> str:
    """Mask any login or token in the value of a harmless key or flag."""
    return _replaced(value, secret_text.in_harmless(value, 0, len(value)), lambda _: STARS)


def shown_urls(text: str, known: Tuple[str, ...] = ()) -> str:
    """Cut each repository's address down to its host, unless it is public or has a `known` prefix."""
    return _URL.sub(
        lambda url: url.group() if url.group().startswith(known) else shown_value(url.group()), text
    )


def scrub(log: str) -> str:
    """Mask what looks like a secret in a program's output. `outgoing` removes what the files hid."""
    return _replaced(log, logs.in_log(log), lambda _: STARS)
