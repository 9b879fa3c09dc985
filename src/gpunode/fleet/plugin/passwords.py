"""The masking of passwords in what pyinfra prints under `-v`, `--debug`, `--debug-operations` and so on."""

import logging
import re
from collections.abc import Callable
from typing import Any

MASK = "***"
# As JSON writes it, or as Python does.
_ENTRY = re.compile(r"""(['"]\w*_password['"]: )("(?:[^"\\]|\\.)+"|'(?:[^'\\]|\\.)+'|\d+)""")


def _masked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: MASK if item and str(key).endswith("password") else item for key, item in value.items()}


def mask_arguments(record: logging.LogRecord) -> bool:
    is_tuple = isinstance(record.args, tuple)
    record.args = tuple(map(_masked, record.args or ())) if is_tuple else _masked(record.args)
    return True


def described(describe: Callable[[Any], str], arguments: Any) -> str:
    return describe(_masked(arguments))


def dumped(dump: Callable[..., str], data: Any, default: Callable[[Any], Any], **options: Any) -> str:
    """Call `dump`, and mask passwords, also in the repr that `default` makes of an operation."""

    def without_passwords(text: Any) -> Any:
        return _ENTRY.sub(rf'\1"{MASK}"', text) if isinstance(text, str) else text

    return str(
        without_passwords(dump(data, default=lambda item: without_passwords(default(item)), **options))
    )
