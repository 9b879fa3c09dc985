"""The driver's releases with known vulnerabilities, from NVIDIA's bulletins up to December 2026."""

from gpunode.formats.releases import numbers

# Of each branch that still gets fixes: its first release with no known vulnerability, and the latest CVE.
_FIRST_SAFE = {
    580: ("580.196.11", "CVE-2026-65152"),
    595: ("595.112.13", "CVE-2026-65152"),
    615: ("615.71.09", "CVE-2026-47489"),
    620: ("620.70.10", "CVE-2026-65152"),
}


def vulnerability(release: str) -> str:
    """Return a sentence that says why a release is not safe, or "" if nothing is known against it."""
    branch = numbers(release)[0]
    if branch not in _FIRST_SAFE:
        has_ended = branch < max(_FIRST_SAFE)
        return f"NVIDIA no longer fixes vulnerabilities in driver branch {branch}." if has_ended else ""
    safe, cve = _FIRST_SAFE[branch]
    if numbers(release) >= numbers(safe):
        return ""
    return f"Driver {release} has known vulnerabilities, such as {cve}, which {safe} fixes."
