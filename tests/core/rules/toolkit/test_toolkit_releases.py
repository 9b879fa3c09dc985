"""The toolkit's version and mode, and the faults that only other packages fix."""

import re

import pytest
from packaging.version import Version

from gpunode.model.snapshot.toolkit_install import release_in
from gpunode.onhost.system import packages
from gpunode.onhost.system.commands import Outcome
from gpunode.onhost.system.tree import Tree
from gpunode.rules.registry import host_rules
from tests.support.hosts import OPERATOR, RUNTIME
from tests.support.software import cdi
from tests.support.software.docker import WITH_NVIDIA, docker
from tests.support.software.toolkit import (
    DISTRIBUTION,
    FOUR,
    HOOK,
    cgroup_v2,
    configured,
    debs,
    not_checked,
    released,
    toolkit,
)

OLD, REGRESSION = "toolkit-too-old-for-cgroup-v2", "toolkit-release-regression"
VULNERABLE, ABSENT = "toolkit-vulnerable", "toolkit-not-installed"
LIBRARY = "/usr/lib64/libnvidia-container.so.1"


def library(host, version, text="\x7fELF"):
    host.write(f"/usr/lib64/libnvidia-container.so.{version}", text)
    host.path(LIBRARY).symlink_to(f"libnvidia-container.so.{version}")
    return host


def cves(host):
    return set(re.findall(r"CVE-\d+-(\d+)", host.finding(VULNERABLE).evidence))


@pytest.mark.parametrize(
    ("text", "release"),
    [
        ("1.17.8-1", "1.17.8"),
        ("2:1.17.8+dfsg-1ubuntu2", "1.17.8"),
        ("1.18.0~rc.2-1", "1.18.0rc2"),
        ("1.18.0-rc.2", "1.18.0rc2"),
        ("1.13.0-0.1.rc.3", "1.13.0rc3"),
        ("1.18.0rc2-1", "1.18.0rc2"),
        ("1.18.0-0.rc2.fc42", "1.18.0rc2"),
        ("1.17.8+ds-2~bpo12+1", "1.17.8"),
        ("1.17.8+really1.17.4-1", "1.17.4"),
        ("unknown", None),
    ],
)
def test_versions_as_packages_spell_them(text, release):
    assert release_in(text) == (release and Version(release))


@pytest.mark.parametrize(
    ("version", "written", "mode"),
    [
        ("1.17.9", "auto", "legacy"),
        ("1.18.0-rc.1", "auto", "jit-cdi"),
        ("1.20.0", "legacy", "legacy"),
        ("1.9.0", "cdi", "legacy"),
        ("", "cdi", "cdi"),
        ("", "auto", None),
    ],
)
def test_the_mode_follows_the_version(host, version, written, mode):
    (found,) = toolkit(host, version, mode=written).plan().host.toolkits
    assert found.mode == mode


def test_the_binary_outranks_the_package_and_the_operators_is_behind_its_wrapper(host):
    debs(toolkit(host, ""), "1.16.1-1")
    assert host.plan().host.toolkits[0].version == Version("1.16.1")
    assert released(host, "1.19.1").plan().host.toolkits[0].version == Version("1.19.1")
    host.operator().runs(nvidia=f"{OPERATOR}/nvidia-container-runtime")
    assert host.plan().host.toolkits[0].version is None
    released(host, "1.17.8", f"{OPERATOR}/nvidia-container-runtime.real")
    assert "toolkit.version=v1.19.1" in host.finding(VULNERABLE).remedy


def test_a_tree_has_a_version_though_nothing_is_run(tree):
    assert "is release 1.17.8" in released(tree, "1.17.8").finding(VULNERABLE).evidence


def test_a_current_toolkit_raises_nothing_and_is_wholly_checked(host):
    plan = debs(cgroup_v2(toolkit(host)), "1.20.0-1").plan()
    assert not plan.findings
    assert not [gap for gap in plan.not_checked if "toolkit" in gap.rule + gap.reason]


@pytest.mark.parametrize("rule", [OLD, REGRESSION, VULNERABLE])
def test_an_unknown_version_is_no_pass(host, rule):
    assert "version" in not_checked(cgroup_v2(toolkit(host, "")), rule)[0]


def test_a_library_before_1_8_needs_cgroup_v1(host):
    debs(toolkit(host, ""), "1.7.0-1")
    assert OLD not in host.rules()
    assert cgroup_v2(host).finding(OLD).severity == "error"
    assert configured(host, no_cgroups=True).finding(OLD).severity == "warning"
    assert "no-cgroups-wrong" not in host.rules()  # Its fix would stop every GPU container.
    assert OLD not in debs(host, "1.8.0-1").rules()


def by_hand(host, rule):
    """Return the remedy that is shown where gpunode cannot change the packages."""
    (fault,) = host_rules()[rule].check(host.plan().host)
    return fault.fix.by_hand if fault.fix else fault.remedy


def test_a_later_library_built_without_cgroup_v2(host):
    library(cgroup_v2(toolkit(host, "1.11.0")), "1.11.0", "cgroup subsystem %s not found")
    assert "Use NVIDIA's packages" in by_hand(debs(host, "1.11.0-0pop1", DISTRIBUTION), OLD)
    assert OLD not in configured(host, mode="cdi").rules()
    assert OLD not in configured(host).write("/usr/lib64/libnvidia-container-go.so.1", "").rules()


@pytest.mark.parametrize(
    ("version", "mode", "impact"),
    [
        ("1.14.0", "auto", "ignores config.toml"),
        ("1.14.1", "auto", None),
        ("1.17.1", "auto", "IMEX"),
        ("1.17.1", "cdi", None),
        ("1.17.7", "auto", "crashes"),
        ("1.18.1", "auto", "gives every GPU"),
        ("1.18.1", "legacy", None),
        ("1.18.2", "auto", None),
    ],
)
def test_a_bad_release_counts_in_the_modes_that_it_affects(host, version, mode, impact):
    toolkit(host, version, mode=mode)
    assert impact in host.finding(REGRESSION).breaks if impact else REGRESSION not in host.rules()


@pytest.mark.parametrize(
    ("own", "library", "maintainer", "severity"),
    [
        ("1.17.8", "1.17.6", {}, "error"),
        ("1.17.8", "1.17.6", {"maintainer": DISTRIBUTION}, "error"),
        ("1.17.6", "1.17.5", {}, "warning"),
        ("1.17.6", "1.17.5", {"maintainer": DISTRIBUTION}, None),
        ("1.20.0", "1.17.6", {}, "advice"),
    ],
)
def test_mixed_packages(host, own, library, maintainer, severity):
    debs(toolkit(host, own), dict(zip(FOUR, (own, own, library, library), strict=True)), **maintainer)
    found = [finding.severity for finding in host.plan().findings if finding.rule == REGRESSION]
    assert found == ([severity] if severity else [])


@pytest.mark.parametrize(
    ("version", "values", "expected"),
    [
        ("1.16.1", {}, "0132 0133 0134 0135 23359 24260"),
        ("1.16.1", {"mode": "cdi"}, "0134 0135 23266 23267 24260"),
        ("1.17.2", {"ldconfig": "/sbin/ldconfig"}, "0135 0136 0137 23359 24260"),
        ("1.17.4", {}, "24260"),
        ("1.17.5", {}, "23266 23267 24260"),
        ("1.17.5", {"disable_cuda_compat_lib_hook": True}, "24260"),
        ("1.19.0", {}, "24260"),
    ],
)
def test_the_vulnerabilities_of_a_release_and_its_settings(host, version, values, expected):
    assert cves(toolkit(host, version, **values)) == set(expected.split())
    assert VULNERABLE not in released(host, "1.19.1").rules()


def test_crun_protects_only_where_it_is_installed(host):
    assert cves(toolkit(host, "1.17.5", runtimes=["crun", "runc"])) == {"23266", "23267", "24260"}
    assert cves(host.program("/usr/bin/crun")) == {"23267", "24260"}
    assert cves(released(host, "1.17.7")) == {"24260"}


def test_a_build_with_an_empty_version_does_not_take_the_next_number(tree):
    released(tree, '"\nbuild\tGOFIPS=1.0.0')
    assert "version" in not_checked(tree, VULNERABLE)[0]


def test_an_image_whose_packages_cannot_be_read_is_no_pass(tree):
    tree.path(RUNTIME).unlink(missing_ok=True)
    assert "programs" in not_checked(tree, ABSENT)[0]
    released(tree, "1.17.8").program("/usr/bin/dnf")
    assert all("database of dnf" in not_checked(tree, rule)[0] for rule in (ABSENT, REGRESSION))
    assert "could not check for backported fixes" in tree.finding(VULNERABLE).evidence
    debs(tree, "1.17.8-1").write("/var/lib/dpkg/info/dpkg.list", "")
    assert not not_checked(tree, ABSENT) and not not_checked(tree, REGRESSION)


def test_a_spec_or_an_old_library_opens_what_the_settings_close(host):
    toolkit(host, "1.17.5", disable_cuda_compat_lib_hook=True).write("/etc/cdi/nvidia.yaml", cdi.spec())
    assert "23266" in cves(host)
    assert "0132" in cves(library(host, "1.16.1"))


def test_a_distributions_backports_count(host):
    debs(toolkit(host, "1.17.6"), "1.17.6+dfsg-2", DISTRIBUTION)
    assert host.finding(VULNERABLE).severity == "advice"
    debs(host, "1.17.6+dfsg-2", DISTRIBUTION, changelog="* Fix CVE-2025-23266 and CVE-2025-23267.")
    assert (host.finding(VULNERABLE).severity, cves(host)) == ("warning", {"24260"})
    debs(host, "1.17.6+dfsg-3", DISTRIBUTION, changelog="CVE-2025-23266 CVE-2025-23267 CVE-2026-24260")
    assert VULNERABLE not in host.rules()


def test_the_upgrade_deals_with_holds_and_retired_sources(host):
    old = "/etc/apt/sources.list.d/nvidia-docker.list"
    debs(toolkit(host, "1.13.5"), "1.13.5-1", held=FOUR[3:])
    host.write(old, "deb https://nvidia.github.io/libnvidia-container/stable/ubuntu18.04/$(ARCH) /\n")
    remedy = by_hand(host, VULNERABLE)
    for step in (f"mv {old} ", "gpgkey", f"apt-mark unhold {FOUR[3]} &&", f"install {' '.join(FOUR)}`"):
        assert step in remedy
    host.write(old, "deb https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH) /\n")
    assert "run `apt-mark" in by_hand(host, VULNERABLE)


@pytest.mark.parametrize(
    ("mark", "command"),
    [
        ("/var/lib/dpkg/status", "apt-get update && apt-get install nvidia-container-toolkit`"),
        ("/usr/bin/dnf", ".repo && dnf install nvidia-container-toolkit`"),
        ("/usr/bin/zypper", "`zypper addrepo https://"),
        ("/var/lib/pacman/local/ALPM_DB_VERSION", "`pacman -Syu nvidia-container-toolkit`"),
        ("/etc/os-release", "Install the nvidia-container-toolkit package"),
    ],
)
def test_an_absent_toolkit_gets_this_hosts_command(host, mark, command):
    assert ABSENT not in host.write(mark, "").rules()
    host.path(RUNTIME).unlink()
    assert command in by_hand(host, ABSENT)


def test_the_base_package_is_enough_only_for_cdi(host):
    debs(toolkit(host), {FOUR[1]: "1.20.0-1"}).path(HOOK).unlink()
    assert ABSENT not in host.rules()
    assert docker(host, WITH_NVIDIA, nvidia=RUNTIME).finding(ABSENT).severity == "advice"
    assert configured(host, mode="legacy").finding(ABSENT).severity == "error"


def test_a_removed_package_is_not_installed_and_a_broken_changelog_is_none(tree):
    debs(tree, "1.17.8-1", DISTRIBUTION).write(f"/usr/share/doc/{FOUR[1]}/changelog.Debian.gz", "\x1f")
    status = tree.read("/var/lib/dpkg/status").replace("install ok installed", "deinstall ok config-files", 1)
    found = packages.installed(Tree(str(tree.write("/var/lib/dpkg/status", status).root)), "apt", FOUR)
    assert (list(found), found[FOUR[1]]["fixes"]) == (list(FOUR[1:]), None)


def test_what_rpm_answers(monkeypatch):
    rows = f"{FOUR[0]}\t1.17.8-1\tNVIDIA CORPORATION\n{FOUR[1]}\t1.17.4-2.el9\tA Distribution\n"
    answers = [
        Outcome(2, f"{rows}package {FOUR[2]} is not installed\n", ""),
        Outcome(0, "- Fix CVE-2025-23266\n", ""),
        Outcome(4, "", "error: cannot open Packages database"),
    ]
    monkeypatch.setattr(packages, "run", lambda *arguments, **options: answers.pop(0))
    assert packages.installed(Tree(), "dnf", FOUR) == {
        FOUR[0]: {"version": "1.17.8-1", "by_nvidia": True},
        FOUR[1]: {"version": "1.17.4-2.el9", "by_nvidia": False, "fixes": ["CVE-2025-23266"]},
    }
    assert packages.installed(Tree(), "dnf", FOUR) is None
