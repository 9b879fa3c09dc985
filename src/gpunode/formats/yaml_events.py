"""A YAML document built from ruamel's events, within gpunode's limits."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from gpunode.errors import BadFileError, LimitError
from gpunode.formats import limits

# Go takes a tab after a line's first word for a space, and ruamel does not.
_FIRST_WORD = re.compile(r"(?m)^([ -]*[^\s-])(.*)$")
_NO_BREAK_SPACE = re.compile(r"(?m)^(?:[ -]*|[ -]*[\w.+/-]+: ?)\u00a0")


def first_document(text: str, unique_keys: bool) -> Any:
    try:
        return _load(text, unique_keys)
    except MarkedYAMLError as error:
        if odd := _NO_BREAK_SPACE.search(text):
            reason = "not valid YAML: there is a no-break space (U+00A0), so retype the line"
            raise BadFileError(reason, limits.line_of(text, odd.start())) from None
        mark = error.problem_mark or error.context_mark
        raise BadFileError(f"not valid YAML: {error.problem}", mark.line + 1 if mark else None) from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        raise BadFileError(f"not valid YAML: {str(error).partition(chr(10))[0]}") from None


def _load(text: str, unique_keys: bool) -> Any:
    try:
        return _Builder(YAML(typ="base", pure=True).parse(text), unique_keys).document()
    except MarkedYAMLError as error:
        spaced = _FIRST_WORD.sub(lambda line: line[1] + line[2].replace("\t", " "), text)
        if "\\t" not in str(error.problem) or spaced == text:
            raise
    return _load(spaced, unique_keys)


def _mapping(pairs: Iterator[tuple[Any, Any]], merges: bool) -> dict[str, Any]:
    """Build a mapping. A merge overrides the keys above it, and of its mappings the first wins."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        merged = value if isinstance(value, list) else [value]
        if merges and key == "<<" and all(isinstance(source, dict) for source in merged):
            for source in reversed(merged):
                mapping.update(source)
        elif isinstance(key, str):
            mapping[key] = value
    return mapping


class _Builder:
    """A builder from events, so that a limit stops the parser at once and an alias counts at full size."""

    def __init__(self, stream: Iterator[Any], unique_keys: bool) -> None:
        self.stream = stream
        self.unique_keys = unique_keys
        self.count = 0
        self.deepest = 0
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # The value, its count and its height.

    def document(self) -> Any:
        first = next((event for event in self.stream if isinstance(event, events.NodeEvent)), None)
        if first is None:
            return None
        document = self._value(first, 0)
        next(self.stream)  # What trails the value is an error only once the document's end is sought.
        return document

    def _take(self, event: Any, count: int, depth: int) -> None:
        self.count += count
        self.deepest = max(self.deepest, depth)
        if depth > limits.MAX_DEPTH:
            raise LimitError(limits.TOO_DEEP, event.start_mark.line + 1)
        if self.count > limits.MAX_YAML_VALUES:
            raise LimitError(
                f"more than {limits.MAX_YAML_VALUES} values, counting aliases, which is gpunode's limit",
                event.start_mark.line + 1,
            )

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                reason = f"not valid YAML: the alias *{event.anchor} is undefined, or inside its own anchor"
                raise BadFileError(reason, event.start_mark.line + 1)
            value, count, height = self.anchors[event.anchor]
            self._take(event, count, depth + height)
            return value
        count_before, deepest_before, self.deepest = self.count, self.deepest, 0
        self._take(event, 1, depth)
        if isinstance(event, events.ScalarEvent):
            value = "" if not event.style and event.value in ("~", "null", "Null", "NULL") else event.value
        else:
            value = []
            while not isinstance(child := next(self.stream), events.CollectionEndEvent):
                value.append(self._value(child, depth + 1))
            if isinstance(event, events.MappingStartEvent):
                counts = Counter(key for key in value[::2] if self.unique_keys and isinstance(key, str))
                if repeated := [key for key, count in counts.items() if count > 1 and key != "<<"]:
                    reason = f"the mapping that starts here has the key {repeated[0]} twice"
                    raise BadFileError(reason, event.start_mark.line + 1)
                # k3s reads the top level as a list of pairs, and loses a merge there.
                value = _mapping(zip(value[::2], value[1::2], strict=True), merges=depth > 0)
        if event.anchor:
            self.anchors[event.anchor] = value, self.count - count_before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_before)
        return value
