"""The driver's releases with known vulnerabilities, from NVIDIA's bulletins up to December 2026."""

from gpunode.formats.releases import numbers

# Of each branch that still gets fixes, the first release with no known vulnerability.
FIRST_SAFE = {580: "580.196.11", 595: "595.112.13", 620: "620.70.10"}
_LATEST_CVE = "CVE-2026-65152"


def vulnerability(release: str) -> str:
    """Return a sentence that says why a release is not safe, or "" if nothing is known against it."""
    branch = numbers(release)[0]
    if branch not in FIRST_SAFE:
        has_ended = branch < max(FIRST_SAFE)
        return f"NVIDIA no longer fixes vulnerabilities in driver branch {branch}." if has_ended else ""
    if numbers(release) >= numbers(safe := FIRST_SAFE[branch]):
        return ""
    return f"Driver {release} has known vulnerabilities, such as {_LATEST_CVE}, which {safe} fixes."
