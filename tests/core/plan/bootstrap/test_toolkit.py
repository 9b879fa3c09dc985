"""The toolkit's stage, and the fixes that share it."""

import pytest

from gpunode.fleet.session import plan_from
from gpunode.model.edits import InstallToolkit
from gpunode.plan.bootstrap import toolkit
from gpunode.plan.bootstrap.actions import Fetch, Hold, Install, MoveAside, PutFile, Refresh
from gpunode.plan.bootstrap.toolkit_sources import FINGERPRINT
from gpunode.rules.toolkit.advisories import SAFE_RELEASE
from tests.support.hosts import OPERATOR, RUNTIME, TOOLKIT_CONFIG
from tests.support.software.toolkit import FOUR, HOOK, cgroup_v2, released
from tests.support.stack import StackHost, of_kind

SITE = "https://nvidia.github.io/libnvidia-container"
LISTS = "/etc/apt/sources.list.d"
CURRENT, RETIRED = (f"deb {SITE}/stable/{directory}/$(ARCH) /\n" for directory in ("deb", "ubuntu18.04"))
OTHERS = "deb https://mirror.example/debian bookworm main\n"
OFFICIAL = "nvidia-container-toolkit.list"
VULNERABLE, REGRESSION = "toolkit-vulnerable", "toolkit-release-regression"


@pytest.fixture
def bare(tmp_path):
    return StackHost(tmp_path)


def held_at(version):
    return {name: {"version": version, "is_held": True} for name in FOUR}


def four(host):
    return {name: package for name, package in host.base["installed"].items() if name in FOUR}


@pytest.mark.parametrize(
    ("manager", "line"),
    [
        ("apt", f"[signed-by=/etc/apt/keyrings/gpunode-toolkit.asc] {SITE}/stable/deb/$(ARCH)/ /\n"),
        ("dnf", "repo_gpgcheck=1\n"),
        ("zypper", f"baseurl={SITE}/stable/rpm/$basearch\n"),
    ],
)
def test_a_bare_host_gets_the_four_packages_held_from_a_signed_source(tmp_path, manager, line):
    host = StackHost(tmp_path, manager)
    assert f"{SAFE_RELEASE}-1" in toolkit.stage(host.node()).later
    done = host.finish(toolkit.stage)
    (key,), (source,) = of_kind(done, Fetch), of_kind(done, PutFile)
    assert (key.source, key.fingerprints) == (f"{SITE}/gpgkey", (FINGERPRINT,))
    assert line in source.text
    assert four(host) == held_at(f"{SAFE_RELEASE}-1")
    assert ("python3-dnf-plugin-versionlock" in host.base["installed"]) == (manager == "dnf")
    assert not host.last.notices and not host.last.blockers


@pytest.mark.parametrize("stop_after", range(1, 6))
def test_an_interruption_anywhere_is_resumed(bare, stop_after):
    bare.write(f"{LISTS}/nvidia-docker.list", RETIRED)
    assert len(bare.finish(toolkit.stage, stop_after)) == stop_after
    bare.finish(toolkit.stage)
    assert four(bare) == held_at("1.19.1-1")


def test_a_mirror_is_used_and_its_password_goes_only_into_a_secret_file(bare):
    mirror = {"toolkit_repo": "https://me:hunter2@mirror.example/ctk/", "toolkit_repo_fingerprint": "ab" * 20}
    done = bare.finish(toolkit.stage, **mirror)
    assert of_kind(done, Fetch)[0].source == "https://mirror.example/ctk/gpgkey"
    assert of_kind(done, Fetch)[0].fingerprints == ("AB" * 20,)
    assert [(put.mode, put.is_secret) for put in of_kind(done, PutFile) if "hunter2" in put.text] == [
        (0o600, True)
    ]
    assert "hunter2" not in repr(done) + bare.node(**mirror).snapshot.model_dump_json()
    assert "nvidia.github.io" not in repr(done)


@pytest.mark.parametrize(
    ("lists", "moved", "adds_own"),
    [
        ({OFFICIAL: CURRENT}, [], False),
        ({OFFICIAL: CURRENT.replace("$(ARCH)", "amd64")}, [], False),
        ({OFFICIAL: CURRENT + RETIRED, "nvidia-docker.list": RETIRED}, ["nvidia-docker.list"], False),
        ({OFFICIAL: CURRENT, "mine.list": CURRENT}, ["mine.list"], False),
        ({OFFICIAL: CURRENT, "mine.list": CURRENT.replace("https", "http")}, ["mine.list"], False),
        ({OFFICIAL: CURRENT, "site.list": OTHERS + CURRENT}, [OFFICIAL], False),
        ({"libnvidia-container.list": CURRENT}, ["libnvidia-container.list"], True),
        ({OFFICIAL: RETIRED}, [OFFICIAL], True),
        ({"site.list": OTHERS + RETIRED, "nvidia-docker.list": "#" + RETIRED}, [], True),
    ],
)
def test_old_lists_go_aside_before_any_refresh(bare, lists, moved, adds_own):
    for name, text in lists.items():
        bare.write(f"{LISTS}/{name}", text)
    done = bare.finish(toolkit.stage)
    assert of_kind(done, MoveAside) == done[: len(moved)]
    assert [action.path for action in done[: len(moved)]] == [f"{LISTS}/{name}" for name in moved]
    assert (bool(of_kind(done, PutFile)), four(bare)) == (adds_own, held_at("1.19.1-1"))


def test_a_working_toolkit_stays_until_another_is_asked_for(bare):
    assert bare.has("1.17.8-1").finish(toolkit.stage) == []
    assert "gpu_toolkit_version=1.19.1" in bare.last.notices[0]
    assert bare.finish(toolkit.stage, toolkit_version="1.17.8") == [Hold("apt", FOUR)]
    upgrade = toolkit.stage(bare.node(toolkit_version="1.20.0"))
    assert not upgrade.disruption and "jit-cdi" in " ".join(upgrade.notices)
    bare.finish(toolkit.stage, toolkit_version="1.20.0")
    assert (four(bare), bare.finish(toolkit.stage)) == (held_at("1.20.0-1"), [])


def test_only_the_packages_reload_of_systemd_makes_it_a_disruption(bare):
    bare.has("1.17.4-1").pod("train").state["reload_would_cut_off"] = ["cri-id-of-train.scope"]
    assert "default/train/main" in toolkit.stage(bare.node(toolkit_version="1.20.0")).disruption
    assert not toolkit.stage(bare.node(toolkit_version="1.17.8")).disruption
    assert "gpu_allow=packages,disrupt" in bare.finding(VULNERABLE, allow="packages").blocked_reason


@pytest.mark.parametrize(
    ("versions", "state", "result"),
    [
        ({**dict.fromkeys(FOUR, "1.17.8-1"), FOUR[1]: "1.20.0-1"}, {}, "1.20.0-1"),
        ("1.19.1-1", {"is_configured": False}, "1.19.1-1"),
    ],
)
def test_a_mixed_or_half_installed_set_is_made_whole_and_never_older(bare, versions, state, result):
    bare.has(versions, **state).finish(toolkit.stage)
    assert four(bare) == held_at(result)


def test_the_operators_toolkit_is_left_alone(bare):
    bare.program(RUNTIME).operator()
    assert bare.finish(toolkit.stage, toolkit_version="1.20.0") == []
    assert "Operator" in bare.last.summary and "ignored" in bare.last.notices[0]
    released(bare, "1.17.8", f"{OPERATOR}/nvidia-container-runtime.real")
    assert bare.plan(allow="packages").packages is None


@pytest.mark.parametrize(
    ("prepare", "version", "evidence"),
    [
        (lambda host: host, "1.19.7", "The newest available releases are 1.17.8, 1.19.1, 1.20.0"),
        (lambda host: host, "1.9.0", "are packaged differently"),
        (
            lambda host: released(host, "1.17.8", "/usr/local/bin/nvidia-container-runtime"),
            "1.20.0",
            "not installed from a package",
        ),
        (lambda host: host.has("1.19.1-1").path(RUNTIME).unlink(), None, "is missing"),
        (
            lambda host: host.has({"nvidia-container-runtime": "3.5.0-1", "nvidia-docker2": "2.6"}),
            None,
            "daemon",
        ),
    ],
)
def test_blockers(bare, prepare, version, evidence):
    prepare(bare)
    assert not of_kind(bare.finish(toolkit.stage, toolkit_version=version), Install)
    assert evidence in bare.last.blockers[0].evidence


def test_old_lists_are_read_again_before_a_release_is_called_missing(bare):
    bare.finish(toolkit.stage)
    bare.base["refreshed"] -= 3600
    bare.upstream = {name: ["1.21.0-1"] for name in FOUR}
    assert bare.finish(toolkit.stage) == []
    assert bare.finish(toolkit.stage, toolkit_version="1.21.0")[0] == Refresh("apt")
    assert four(bare) == held_at("1.21.0-1")


@pytest.mark.parametrize(
    ("rule", "prepare"),
    [
        ("toolkit-not-installed", lambda host: host),
        (VULNERABLE, lambda host: host.has("1.19.0-1")),
        (REGRESSION, lambda host: host.has("1.17.4-1")),
        ("toolkit-too-old-for-cgroup-v2", lambda host: cgroup_v2(host.has("1.7.0-1"))),
    ],
)
def test_a_package_fix_waits_for_its_setting_and_then_fixes(bare, rule, prepare):
    prepare(bare.containerd()).running.add("containerd.service")
    assert "--data gpu_allow=disrupt,packages`" in bare.finding(rule, allow="disrupt").blocked_reason
    assert bare.plan().packages is None
    plan = bare.plan(allow="packages")
    assert plan.packages == InstallToolkit("1.19.1") and rule in plan.reasons["packages"]
    for said in (
        "-> 1.19.1",
        "revert does not undo",
        f"{TOOLKIT_CONFIG}, the runtimes of containerd.service",
    ):
        assert said in " ".join(plan.notices)
    bare.finish(lambda node: toolkit.stage(node, plan.packages.release))
    assert rule not in bare.rules() and four(bare) == held_at("1.19.1-1")


def test_a_host_without_an_engine_gets_the_toolkit_too(bare):
    assert bare.finding("toolkit-not-installed").severity == "warning"
    assert bare.plan(allow="packages").packages == InstallToolkit("1.19.1")


def test_a_missing_hook_comes_at_the_base_packages_release(bare):
    bare.containerd().has({FOUR[1]: "1.20.0-1"}).path(HOOK).unlink()
    bare.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "legacy"\n')
    assert bare.plan(allow="packages").packages == InstallToolkit("1.20.0")


@pytest.mark.parametrize(("rule", "pinned"), [(VULNERABLE, "1.18.2"), (REGRESSION, "1.18.1")])
def test_a_pin_that_would_not_fix_blocks_the_fix(bare, rule, pinned):
    finding = bare.has("1.17.4-1").finding(rule, allow="packages", toolkit_version=pinned)
    assert f"gpu_toolkit_version={pinned} names a release that would not fix" in finding.blocked_reason


def test_no_package_fix_where_no_package_manager_would_run(bare):
    node = bare.has("1.19.0-1").node(allow="packages")
    assert plan_from(node.snapshot, node.settings).packages
    assert not plan_from(node.snapshot, node.settings, in_kind_node=True).packages
    for update in ({"is_saved": True}, {"live": False}):
        plan = plan_from(node.snapshot.model_copy(update=update), node.settings)
        assert not plan.packages and VULNERABLE in {finding.rule for finding in plan.findings}
    bare.base |= {"distribution": "arch", "manager": "pacman"}
    assert "cannot install packages on arch" in toolkit.stage(bare.node(), "1.19.1").blockers[0].evidence


@pytest.mark.parametrize("fix", [None, "1.19.1"])
@pytest.mark.parametrize(
    ("manager", "name"), [("apt", "pop"), ("dnf", "fedora"), ("zypper", "opensuse-tumbleweed")]
)
def test_any_distribution_with_a_known_package_manager_gets_the_toolkit(tmp_path, manager, name, fix):
    host = StackHost(tmp_path, manager)
    host.base["distribution"] = name
    host.finish(lambda node: toolkit.stage(node, fix))
    assert four(host) == held_at("1.19.1-1")


def test_the_default_is_never_a_vulnerable_release(bare):
    bare.upstream = {name: ["1.17.8-1", "1.19.0-1"] for name in FOUR}
    assert not of_kind(bare.finish(toolkit.stage), Install)
    assert "1.19.0 has known vulnerabilities, such as CVE-2026-24260." in bare.last.blockers[0].remedy
    bare.base["offered"] = {name: ["1.19.0-1", "1.20.0-1", "1.20.1-1", "1.21.0+dfsg-1"] for name in FOUR}
    bare.finish(toolkit.stage)
    assert four(bare) == held_at("1.20.1-1")


def test_a_vulnerable_release_that_someone_unheld_is_not_held_again(bare):
    bare.finish(toolkit.stage, toolkit_version="1.17.8")
    assert bare.has("1.17.8-1").finish(toolkit.stage) == []
    assert "CVE-2026-24260" in bare.last.notices[0]
