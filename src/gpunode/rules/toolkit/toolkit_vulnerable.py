import posixpath
from collections.abc import Iterator

from packaging.version import Version

from gpunode.model.access.toolkit_use import ToolkitUse
from gpunode.model.cdi.specs import Cdi
from gpunode.model.engine import SYSTEM_DIRECTORIES
from gpunode.model.engines.crio.programs import candidates_of
from gpunode.model.engines.podman import Podman
from gpunode.model.host_state import HostState
from gpunode.model.toolkit_keys import LDCONFIG
from gpunode.rules.rule import Fault, Rule
from gpunode.rules.toolkit.advisories import ADVISORIES, AS_OF, SAFE_RELEASE, Advisory, Method, Mitigation
from gpunode.rules.toolkit.helpers import with_versions
from gpunode.rules.toolkit.packages import how_to_upgrade
from gpunode.rules.toolkit.upgrade import with_package_fix

NO_COMPAT_HOOK = ("features", "disable-cuda-compat-lib-hook")


def _hands_on_to_crun(use: ToolkitUse) -> bool:
    """Return whether crun is listed first and installed. If it is not, the next is used, usually runc."""
    first = next(iter(candidates_of(use.toolkit)), "")
    paths = [first] if first.startswith("/") else [f"{directory}/{first}" for directory in SYSTEM_DIRECTORIES]
    is_crun = posixpath.basename(first) == "crun"
    return is_crun and any(use.snapshot.program(path).executable for path in paths)


def _exposure(use: ToolkitUse) -> tuple[set[Method], set[Mitigation]]:
    toolkit = use.toolkit
    # An engine that reads a spec runs its hooks without the toolkit's runtime or its settings.
    by_engine = bool(Cdi(use.host).specs) or any(
        isinstance(engine, Podman) and engine.knows_cdi for engine in use.host.engines
    )
    by_cdi = by_engine or toolkit.mode != "legacy"
    methods: dict[Method, bool] = {"legacy": bool(use.hook_users), "cdi": by_cdi}
    mitigations: dict[Mitigation, bool] = {
        "the host's ldconfig": str(toolkit.value(LDCONFIG) or "@").startswith("@"),
        "crun": not by_engine and _hands_on_to_crun(use),
        "no cuda-compat hook": toolkit.value(NO_COMPAT_HOOK) is True and not by_cdi,
    }
    return {name for name in methods if methods[name]}, {name for name in mitigations if mitigations[name]}


def _open_advisories(use: ToolkitUse, version: Version) -> list[Advisory]:
    oldest = min(version, use.toolkit.library_version or version)
    if oldest >= SAFE_RELEASE:
        return []
    methods, mitigations = _exposure(use)
    backported = {cve for package in use.toolkit.packages.values() for cve in package.fixes or ()}

    def is_open(advisory: Advisory) -> bool:
        if mitigations.intersection(advisory.mitigations) or advisory.cve in backported:
            return False
        if "crun" in mitigations and (fixed := advisory.fixed_with_crun) and version >= Version(fixed):
            return False
        exposed = methods if version >= Version(advisory.legacy_from) else methods - {"legacy"}
        release = oldest if advisory.in_library and "legacy" in methods else version
        return release < Version(advisory.fixed) and not exposed.isdisjoint(advisory.methods)

    return list(filter(is_open, ADVISORIES))


def check(host: HostState) -> Iterator[Fault]:
    for use, version in with_versions(host):
        if not (found := sorted(_open_advisories(use, version), key=lambda advisory: -advisory.score)):
            continue
        toolkit, install = use.toolkit, host.snapshot.toolkit_install
        library_version = toolkit.library_version
        library = "" if library_version == version else f" with libnvidia-container {library_version}"
        listed = ", ".join(f"{vuln.cve} (CVSS {vuln.score}, fixed in {vuln.fixed})" for vuln in found)
        evidence = (
            f"{toolkit.binary} is release {version}{library}, which has known vulnerabilities. NVIDIA's "
            f"bulletins up to {AS_OF} list {listed}."
        )
        rebuilt = [package for package in toolkit.packages.values() if not package.by_nvidia]
        in_doubt = bool(rebuilt) and all(package.fixes is None for package in rebuilt)
        if rebuilt:
            changelog = (
                "its changelog is not installed"
                if in_doubt
                else "the installed changelogs name none of these CVEs"
            )
            evidence += f" A distribution's build may include backported fixes, but {changelog}."
        elif install and install.package_manager and install.packages is None and not toolkit.is_operators:
            evidence += (
                " The package database could not be read, so gpunode could not check for backported fixes."
            )
        fault = Fault(evidence, how_to_upgrade(toolkit))
        fault = with_package_fix(fault, host, toolkit, lambda release: release >= SAFE_RELEASE)
        breaks = "Nothing fails. If the build lacks the fixes, a crafted image can take the host over."
        yield fault.rated("advice", breaks, when=in_doubt)


RULE = Rule(
    id="toolkit-vulnerable",
    severity="warning",
    meaning="The toolkit's release has published vulnerabilities that apply to the way this host uses it.",
    breaks="Nothing fails, but a crafted image can tamper with the host or take it over.",
    sign=f"`nvidia-ctk --version` shows a release before {SAFE_RELEASE}.",
    remedy="Upgrade all of the toolkit's packages together, or the GPU Operator.",
    avoid="Switching to CDI instead of upgrading: CDI avoids some of the vulnerabilities, but is open to "
    "others.",
    fixed="with `gpu_allow=packages`",
    check=check,
    parts=("toolkit",),
)
