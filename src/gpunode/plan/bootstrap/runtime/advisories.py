"""The engines' known vulnerabilities: one of each security release, which is enough to tell a safe one."""

from dataclasses import dataclass

from packaging.version import Version

AS_OF = "2026-11-22"


@dataclass(frozen=True)
class Advisory:
    cve: str
    fixed: str  # The first fixed release of each line. A later line has the fix, and any other has none.
    since: str = "0"

    @property
    def fixes(self) -> list[Version]:
        return [Version(fix) for fix in self.fixed.split()]

    def affects(self, release: Version) -> bool:
        on_its_line = (fix for fix in self.fixes if fix.release[:2] == release.release[:2])
        return Version(self.since) <= release < next(on_its_line, max(self.fixes))


ADVISORIES = {
    "containerd": (
        # containerd's release notes. These releases also bring the runc that fixes CVE-2026-41579.
        Advisory("CVE-2026-53488", "1.7.33 2.0.10 2.1.9 2.2.5 2.3.2"),
        # containerd's advisories, as others quote them.
        Advisory("CVE-2026-95837", "2.2.7 2.3.4", since="2.1.0"),
        Advisory("CVE-2026-53493", "1.7.36 2.0.13 2.2.9 2.3.6 2.4.1"),
        Advisory("CVE-2026-95839", "2.2.10 2.3.7 2.4.2", since="2.2.0"),
    ),
    "docker": (
        # Docker's release notes.
        Advisory("CVE-2026-34040", "29.3.1"),
        Advisory("CVE-2026-41567", "29.5.1"),
        Advisory("CVE-2026-17106", "29.7.0"),
        Advisory("CVE-2026-92543", "29.8.2"),
        # Buildroot's update to this release. The fix may be in 29.9.1 or 29.9.2 already.
        Advisory("CVE-2026-116587", "29.9.3"),
    ),
    # By the containerd inside, as users' Nodes report it: these have 2.2.10 or 2.3.7, and 1.35.9 has 2.2.7.
    "k3s": (Advisory("CVE-2026-53493", "1.34.13 1.35.10 1.36.6 1.37.2"),),
}


def cves(engine: str, release: Version) -> list[str]:
    return [advisory.cve for advisory in ADVISORIES[engine] if advisory.affects(release)]


def safe_releases(engine: str) -> list[Version]:
    """Return the first release with no known vulnerability of each line that has one, the oldest first."""
    fixes = {fix for advisory in ADVISORIES[engine] for fix in advisory.fixes}
    return sorted(fix for fix in fixes if not cves(engine, fix))


def described(engine: str, release: Version) -> str:
    """Return a sentence that names a release's vulnerabilities and their fix, or "" if it has none."""
    if not (known := cves(engine, release)):
        return ""
    fix = next(safe for safe in safe_releases(engine) if safe > release)
    return (
        f"{engine} {release} has known vulnerabilities, such as {', '.join(known)}. Release {fix} has none."
    )
