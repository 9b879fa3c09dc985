"""Versions, checksums and fingerprints as people copy them, each brought to one spelling."""

import re
from typing import Any

from gpunode.formats import typed

_THREE = r"\d{1,4}\.\d{1,4}\.\d{1,4}"


def _matched(value: Any, key: str, pattern: str, wanted: str) -> str:
    typed.refuse_number(value, f"{key}={{}}")
    found = re.fullmatch(pattern, value.strip(), re.ASCII) if isinstance(value, str) else None
    if not found:
        raise ValueError(f"should be {wanted}, not {value!r}")
    return found[1]


def driver(value: Any) -> str:
    """Normalise a driver's version. Only a branch may be a number, since 535.10 would lose its zero."""
    text = str(value) if type(value) is int else value
    wanted = "a branch such as 580 or a version such as 580.95.05"
    return _matched(text, "gpu_driver_version", r"[rRv]?([1-9]\d\d(?:\.\d{1,3}){0,2})", wanted)


def toolkit(value: Any) -> str:
    return _matched(value, "gpu_toolkit_version", rf"v?({_THREE})(?:-1)?", "a release such as 1.19.1")


def runtime(value: Any) -> str:
    wanted = "a release such as 2.1.5, or v1.34.1+k3s1"
    return _matched(value, "gpu_runtime_version", rf"v?({_THREE}(?:\+k3s\d{{1,2}})?)", wanted)


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def is_within(release: str, wanted: str) -> bool:
    """Return whether `release` starts with the numbers of `wanted`: 580.95.05 is in 580 and in 580.95.5."""
    return bool(release) and numbers(release)[: len(numbers(wanted))] == numbers(wanted)


def sha256(value: Any) -> str:
    return _matched(value, "gpu_k3s_sha256", r"(?:sha256:)?([0-9a-fA-F]{64})", "64 hex digits").lower()


def fingerprints(value: Any) -> tuple[str, ...]:
    """Normalise key fingerprints, with or without gpg's spaces. Refuse a short id, which can be forged."""
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(item, str) for item in items):
        digits = re.sub(r"0X|[\s:]", "", ",".join(items).upper())
        if re.fullmatch(r"[0-9A-F]{40}(,?[0-9A-F]{40})*", digits):
            return tuple(dict.fromkeys(re.findall(r"[0-9A-F]{40}", digits)))
    raise ValueError("should be a key's whole fingerprint of 40 hex digits, or several, as text")
