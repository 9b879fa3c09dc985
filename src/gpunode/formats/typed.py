"""Values as people type them, and as `--data` has read them."""

import re
from collections.abc import Iterable
from typing import Any

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


def boolean(value: Any) -> Any:
    """Return the boolean that `value` spells, or else `value` unchanged."""
    return _BOOLEANS.get(str(value).strip().lower(), value) if isinstance(value, str | int) else value


def one_of(value: Any, choices: Iterable[str]) -> Any:
    """Return the choice that differs from `value` only in case and punctuation, or else `value`."""
    return next((choice for choice in choices if _letters(choice) == _letters(str(value))), value)


def _letters(text: str) -> str:
    return re.sub(r"[-_\s]", "", text.lower())


def names(value: Any) -> Any:
    """Split a list, or text with commas or spaces, into names. A shell may have eaten a list's quotes."""
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    if not all(isinstance(item, str) for item in items):
        return value
    text = " ".join(items if isinstance(items, list | tuple) else sorted(items))
    found = re.findall(r"""[^\s,;\[\]()"']+""", text)
    return tuple(dict.fromkeys(name for name in found if name.lower() != "none"))


def refuse_number(value: Any, flag: str) -> None:
    """Raise `ValueError` if a text setting was read as a number: by now 1.30 is 1.3, and 007 is 7.

    `flag` is what `--data` should be given, with `{}` in place of the text.
    """
    if isinstance(value, int | float):
        what = "a boolean" if isinstance(value, bool) else "a number, which drops zeros as in 1.30 or 007"
        quoted = flag.replace("{}", '"TEXT"')
        raise ValueError(
            f"should be text, but was read as {what}; put it in double quotes, "
            f"in an inventory or as --data '{quoted}'"
        )
