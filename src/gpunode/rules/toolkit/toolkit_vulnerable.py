import posixpath
from collections.abc import Iterator

from packaging.version import Version

from gpunode.model.access.toolkit_use import ToolkitUse
from gpunode.model.cdi.specs import Cdi
from gpunode.model.engine import SYSTEM_DIRECTORIES
from gpunode.model.engines.crio.programs import candidates_of
from gpunode.model.engines.podman import Podman
from gpunode.model.node import HostState
from gpunode.model.toolkit_keys import LDCONFIG
from gpunode.rules.rule import Fault, Rule, Severity
from gpunode.rules.toolkit.advisories import ADVISORIES, AS_OF, SAFE_RELEASE, Advisory, Mitigation, Way
from gpunode.rules.toolkit.helpers import with_versions
from gpunode.rules.toolkit.packages import how_to_upgrade
from gpunode.rules.toolkit.upgrade import package_fix

NO_COMPAT_HOOK = ("features", "disable-cuda-compat-lib-hook")


def _hands_on_to_crun(use: ToolkitUse) -> bool:
    """A name that is not installed is passed over for the next, which is runc as a rule."""
    first = next(iter(candidates_of(use.toolkit)), "")
    paths = [first] if first.startswith("/") else [f"{directory}/{first}" for directory in SYSTEM_DIRECTORIES]
    return posixpath.basename(first) == "crun" and any(use.snapshot.program(one).executable for one in paths)


def _exposure(use: ToolkitUse) -> tuple[set[Way], set[Mitigation]]:
    toolkit = use.toolkit
    # An engine that reads a spec runs its hooks without the toolkit's runtime or its settings.
    by_engine = bool(Cdi(use.host).specs) or any(
        isinstance(engine, Podman) and engine.knows_cdi for engine in use.host.engines
    )
    by_cdi = by_engine or toolkit.mode != "legacy"
    ways: dict[Way, bool] = {"legacy": bool(use.hook_users), "cdi": by_cdi}
    mitigations: dict[Mitigation, bool] = {
        "the host's ldconfig": str(toolkit.value(LDCONFIG) or "@").startswith("@"),
        "crun": not by_engine and _hands_on_to_crun(use),
        "no cuda-compat hook": toolkit.value(NO_COMPAT_HOOK) is True and not by_cdi,
    }
    return {way for way in ways if ways[way]}, {one for one in mitigations if mitigations[one]}


def _open_advisories(use: ToolkitUse, version: Version) -> list[Advisory]:
    oldest = min(version, use.toolkit.library_version or version)
    if oldest >= SAFE_RELEASE:
        return []
    ways, mitigations = _exposure(use)
    backported = {cve for package in use.toolkit.packages.values() for cve in package.fixes or ()}
    return [
        one
        for one in ADVISORIES
        if (oldest if one.in_library and "legacy" in ways else version) < Version(one.fixed)
        if any(way in ways and (way == "cdi" or version >= Version(one.legacy_from)) for way in one.ways)
        if mitigations.isdisjoint(one.mitigations) and one.cve not in backported
        if not ("crun" in mitigations and one.fixed_with_crun and version >= Version(one.fixed_with_crun))
    ]


def check(host: HostState) -> Iterator[Fault]:
    for use, version in with_versions(host):
        if not (found := sorted(_open_advisories(use, version), key=lambda one: -one.score)):
            continue
        toolkit, install = use.toolkit, host.snapshot.toolkit_install
        library = f" with libnvidia-container {toolkit.library_version}" * (
            toolkit.library_version != version
        )
        listed = ", ".join(f"{one.cve} (CVSS {one.score}, fixed in {one.fixed})" for one in found)
        evidence = (
            f"{toolkit.binary} is {version}{library}. By NVIDIA's bulletins to {AS_OF}, it has {listed}."
        )
        rebuilt = [one for one in toolkit.packages.values() if not one.by_nvidia]
        in_doubt = bool(rebuilt) and all(one.fixes is None for one in rebuilt)
        if rebuilt:
            changelog = "its changelog is not installed" if in_doubt else "no changelog here names one"
            evidence += f" A distribution's build may hold backported fixes; {changelog}."
        elif install and install.package_manager and install.packages is None and not toolkit.is_operators:
            evidence += " The package database could not be read, so no backported fix is counted."
        fix = package_fix(host, toolkit, lambda release: release >= SAFE_RELEASE)
        severity: Severity | None = "advice" if in_doubt else None
        yield Fault(
            evidence,
            how_to_upgrade(toolkit),
            fix,
            severity,
            breaks="Nothing fails. If the build lacks the fixes, a crafted image can take the host over."
            if in_doubt
            else None,
        )


RULE = Rule(
    id="toolkit-vulnerable",
    severity="warning",
    meaning="The toolkit's release has published vulnerabilities that apply to the way this host uses it.",
    breaks="Nothing fails, but a crafted image can tamper with the host or take it over.",
    sign=f"`nvidia-ctk --version` shows a release before {SAFE_RELEASE}.",
    remedy="Upgrade all of the toolkit's packages together, or the GPU Operator.",
    avoid="Switching to CDI in place of the upgrade: that avoids some of them and exposes others.",
    symptoms=(),
    fixed="with `gpu_allow=packages`",
    check=check,
    parts=("toolkit",),
)
