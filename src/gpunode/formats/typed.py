"""Values as people type them, and as `--data` has read them."""

import re
from collections.abc import Iterable
from typing import Any

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


def boolean(value: Any) -> Any:
    """What is not one comes back as it was."""
    return _BOOLEANS.get(str(value).strip().lower(), value) if isinstance(value, str | int) else value


def one_of(value: Any, choices: Iterable[str]) -> Any:
    """The choice that differs from `value` only in case and punctuation, or else `value`."""
    return next((choice for choice in choices if _letters(choice) == _letters(str(value))), value)


def _letters(text: str) -> str:
    return re.sub(r"[-_\s]", "", text.lower())


def names(value: Any) -> Any:
    """A list, or names with commas or spaces between them. A shell may have eaten a list's quotes."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(
        isinstance(one, str) for one in items
    ):
        return value
    found = re.findall(
        r"""[^\s,;\[\]()"']+""", " ".join(items if isinstance(items, list | tuple) else sorted(items))
    )
    return tuple(dict.fromkeys(name for name in found if name.lower() != "none"))


def refuse_number(value: Any, flag: str) -> None:
    """For every setting that is text. By now 1.30 is 1.3 and 007 is 7, so it cannot be turned back.

    `flag` is what `--data` should be given, with `{}` in place of the text.
    """
    if isinstance(value, int | float):
        what = "a boolean" if isinstance(value, bool) else "a number, which drops zeros as in 1.30 or 007"
        quoted = flag.replace("{}", '"TEXT"')
        raise ValueError(
            f"should be text, but was read as {what}; put it in double quotes, "
            f"in an inventory or as --data '{quoted}'"
        )
