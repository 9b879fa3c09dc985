"""Reading of YAML, which includes JSON."""

import contextlib
import json
from functools import lru_cache
from typing import Any

from gpunode.errors import BadFileError
from gpunode.formats import limits
from gpunode.onhost import encoding


@lru_cache(maxsize=16)  # Several rules ask for one file, so none may change the result.
def parse_mapping(text: str, unique_keys: bool = False) -> dict[str, Any]:
    """Parse the first document as Go does: a repeated key's last value wins, unless `unique_keys`.

    Every scalar stays a string, as it does when k3s turns its file into flags. A null is empty.
    """
    limits.check_text(text, limits.MAX_YAML_BYTES)
    if line := encoding.line_not_utf_8(text):
        reason = "not valid YAML: a byte is not UTF-8, which Go refuses even in a comment; save it as UTF-8"
        raise BadFileError(reason, line)
    text = encoding.without_mark(text)
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(json.loads(text), dict):
            text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not.
    from gpunode.formats.yaml_events import first_document  # Slow to import, and many hosts have no YAML.

    document = first_document(text, unique_keys)
    if not document:
        return {}
    if not isinstance(document, dict):
        raise BadFileError("not a YAML mapping of keys to values", 1)
    return document
