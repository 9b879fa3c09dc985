"""NVIDIA_REQUIRE_CUDA, as libnvidia-container reads it: a space means or, and a comma means and."""

import operator
import re
from collections.abc import Callable, Mapping

from packaging.version import InvalidVersion, Version

_TESTS: dict[str, Callable[[Version, Version], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONSUMER_BRANDS = ("geforce", "titan")


def consumer_brand(gpu_name: str) -> str:
    """Return a consumer card's brand, or "" for any other card, whose name does not show its brand."""
    return next((brand for brand in _CONSUMER_BRANDS if brand in gpu_name.lower()), "")


def _holds(term: str, facts: Mapping[str, str]) -> bool:
    match = re.fullmatch(r"([a-z]+)(!?=|[<>]=?)(.+)", term.lower())
    if not match or not facts.get(match[1]):
        return True
    fact, test, wanted = facts[match[1]], match[2], match[3]
    if match[1] == "brand":
        return wanted.startswith(fact) == (test == "=")  # Also geforcertx and titanrtx.
    try:
        return _TESTS[test](Version(fact), Version(wanted))
    except InvalidVersion:
        return True


def may_be_met(expression: str, facts: Mapping[str, str]) -> bool:
    """Return whether `facts` (cuda, driver, brand) meet the expression. A term about an unknown holds."""
    choices = expression.split()
    return not choices or any(all(_holds(term, facts) for term in choice.split(",")) for choice in choices)


def lowest_cuda(expression: str) -> Version | None:
    match = re.search(r"(?i)\bcuda>=(\d+(\.\d+)?)", expression)
    return Version(match[1]) if match else None
