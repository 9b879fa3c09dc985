"""The rules' texts without their checks, which are slow to load. `make docs` writes index.json."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from gpunode.rules.rule import RuleText

FILE = Path(__file__).with_suffix(".json")


def rules() -> dict[str, "RuleText"]:
    return {texts["id"]: _rule(texts) for texts in json.loads(FILE.read_bytes())}


def _rule(texts: dict[str, Any]) -> "RuleText":
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in texts.items()}
    return cast("RuleText", SimpleNamespace(**fields))
