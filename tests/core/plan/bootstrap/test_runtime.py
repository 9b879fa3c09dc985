"""The runtime's stage."""

import pytest
from packaging.version import Version

from gpunode.formats import toml, yaml
from gpunode.model.engine import runtimes_key
from gpunode.onhost.collect import kernel
from gpunode.onhost.system.tree import Tree
from gpunode.plan.bootstrap.actions import Fetch, Hold, Install, MoveAside, PutFile, RunCommand, Service
from gpunode.plan.bootstrap.runtime import advisories, k3s, stage
from gpunode.plan.bootstrap.runtime.k3s import CONFIG, TOKEN
from tests.support.hosts import CONTAINERD_CONFIG
from tests.support.stack import K3S, StackHost, of_kind

OFFERS = {
    "apt": {
        "containerd.io": ["1.7.27-1", "2.2.1-1~debian.12~bookworm", "2.2.10-1~debian.12~bookworm"],
        **{
            name: [f"5:{one}-1~debian.12~bookworm" for one in ("29.1.3", "29.9.3")]
            for name in ("docker-ce", "docker-ce-cli")
        },
    },
    "dnf": {
        "containerd.io": ["2.2.10-2.el9", "2.2.10-10.el9"],
        **{name: ["29.9.3-1.el9"] for name in ("docker-ce", "docker-ce-cli")},
    },
    "zypper": {"containerd": ["1.7.9-150000.1", "1.7.27-150000.123.1"], "docker": ["28.3.3_ce-150000.230.1"]},
}
SECRET = "K10abc::server:hunter2"
JOIN = {"install_runtime": "k3s", "k3s_server": "https://first.example:6443", "k3s_token": SECRET + "\n"}
UNIT = "[Service]\nExecStart=/bin/x\n"


def offering(root, manager="apt", system="", offers=None):
    host = StackHost(root, manager)
    host.upstream = offers or OFFERS[manager]
    host.base |= dict(zip(("distribution", "version"), system.split(), strict=False))
    return host


def packages_of(host):
    """Each installed package's version, with a star where it is held."""
    installed = host.base["installed"].items()
    return {
        name: one["version"] + "*" * one.get("is_held", False)
        for name, one in installed
        if "lock" not in name
    }


@pytest.fixture
def bare(tmp_path):
    return offering(tmp_path)


def test_nothing_is_installed_unasked(bare):
    assert bare.finish(stage.stage) == []


@pytest.mark.parametrize(
    ("manager", "asked", "installed", "dialect"),
    [
        ("apt", None, ("containerd.io", "2.2.10-1~debian.12~bookworm"), 3),
        ("apt", "1.7.27", ("containerd.io", "1.7.27-1"), 2),
        ("dnf", None, ("containerd.io", "2.2.10-10.el9"), 3),
        ("zypper", "1.7.27", ("containerd", "1.7.27-150000.123.1"), 2),
    ],
)
def test_containerd_first_starts_with_cri_and_the_systemd_driver(
    tmp_path, manager, asked, installed, dialect
):
    host = offering(tmp_path, manager)
    done = host.finish(stage.stage, install_runtime="containerd", runtime_version=asked)
    (config,) = [put for put in of_kind(done, PutFile) if put.path == CONTAINERD_CONFIG]
    install = of_kind(done, Install)[-1]
    assert install.versions == (installed,) and done.index(config) < done.index(install)
    table = toml.parse(config.text)
    assert (table["version"], "disabled_plugins" in table) == (dialect, False)
    assert toml.lookup(table, (*runtimes_key(dialect), "runc", "options", "SystemdCgroup")) is True
    assert host.base["installed"][installed[0]]["is_held"] and host.running == {"containerd.service"}


@pytest.mark.parametrize(
    ("manager", "source", "key"),
    [
        ("apt", " https://mirror.example/d/debian bookworm stable\n", "debian/gpg"),
        ("dnf", "baseurl=https://mirror.example/d/rhel/9/$basearch/stable\n", "rhel/gpg"),
    ],
)
def test_docker_comes_pinned_from_the_mirror(tmp_path, manager, source, key):
    host = offering(tmp_path, manager)
    done = host.finish(stage.stage, install_runtime="docker", runtime_repo="https://mirror.example/d")
    assert source in of_kind(done, PutFile)[0].text
    assert of_kind(done, Fetch)[0].source == f"https://mirror.example/d/{key}"
    versions = dict(of_kind(done, Install)[-1].versions)
    assert versions.keys() == OFFERS[manager].keys() and "29.9.3" in versions["docker-ce-cli"]
    assert "docker.service" in host.running and not host.path(CONTAINERD_CONFIG).exists()


@pytest.mark.parametrize("settings", [{"install_runtime": "containerd"}, JOIN], ids=["containerd", "k3s"])
def test_an_interruption_anywhere_ends_in_the_same_host(tmp_path, settings):
    whole = offering(tmp_path / "whole")
    for stop_after in range(1, len(whole.finish(stage.stage, **settings))):
        host = offering(tmp_path / str(stop_after))
        host.finish(stage.stage, stop_after, **settings)
        host.finish(stage.stage, **settings)
        assert host.outcome() == whole.outcome(), stop_after


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("containerd", "containerd"),
        ("docker", "docker"),
        ("docker", "snap.docker.dockerd"),
        ("k3s", "k3s-agent"),
    ],
)
def test_an_engine_that_is_there_is_not_touched(bare, name, unit):
    bare.write(f"/etc/systemd/system/{unit}.service", UNIT)
    assert bare.finish(stage.stage, install_runtime=name, proxy="http://proxy.example:3128") == []
    assert f"{unit}.service is inactive" in bare.last.notices[-1]


def test_our_own_k3s_is_not_touched_once_it_has_come_up(bare):
    bare.finish(stage.stage, **JOIN)
    bare.running.clear()
    other = {"install_runtime": "k3s", "k3s_role": "server", "runtime_version": "1.36.0"}
    assert bare.finish(stage.stage, **other) == []
    assert all(said in " ".join(bare.last.notices) for said in ("not v1.36.0+k3s1", "change the role"))


def test_the_stub_of_a_removed_containerd_goes_aside_and_a_fit_file_stays(tmp_path):
    fit = "version = 2\n[a]\nSystemdCgroup = true\n"
    for text in ('disabled_plugins = ["cri"]\n', fit):
        host = offering(tmp_path / str(len(text))).write(CONTAINERD_CONFIG, text)
        done = host.finish(stage.stage, install_runtime="containerd")
        assert (host.read(CONTAINERD_CONFIG) == text) == (text == fit) == (not of_kind(done, MoveAside))


@pytest.mark.parametrize(
    ("settings", "files", "packages", "evidence"),
    [
        ({"install_runtime": "containerd", "runtime_version": "2.0.0"}, {}, {}, "1.7.27, 2.2.1, 2.2.10"),
        ({"install_runtime": "containerd"}, {CONTAINERD_CONFIG: "version = 2\n"}, {}, "SystemdCgroup"),
        ({"install_runtime": "containerd"}, {CONTAINERD_CONFIG: "[oops"}, {}, CONTAINERD_CONFIG),
        ({"install_runtime": "containerd"}, {}, {"runc": "1.1", "podman": "4"}, "runc package, which podman"),
        ({"install_runtime": "docker"}, {}, {"containerd": "1.6.20"}, "would replace the containerd"),
        ({"install_runtime": "docker"}, {}, {"containerd.io": "1.6.33-1"}, "would replace the containerd"),
        ({"install_runtime": "docker"}, {}, {"podman-docker": "4"}, "podman-docker"),
        *(
            (JOIN, {f"/etc/systemd/system/{unit}.service": UNIT}, {}, f"another Kubernetes ({unit}")
            for unit in ("kubelet", "rke2-agent", "k0sworker", "snap.microk8s.daemon-kubelite")
        ),
        (JOIN, {K3S: "\x7fELF"}, {}, "does not know its checksum"),
        ({**JOIN, "k3s_images": True}, {"/etc/rancher/k3s/config.yaml": "a: ["}, {}, "config.yaml"),
        ({**JOIN, "runtime_version": "1.34.1"}, {}, {}, "is v1.35.10+k3s1, not v1.34.1+k3s1"),
    ],
)
def test_blockers(bare, settings, files, packages, evidence):
    for path, text in files.items():
        bare.program(path, text)
    done = bare.has(packages).finish(stage.stage, **settings)
    assert evidence in bare.last.blockers[0].evidence and not of_kind(done, Install | Service)


@pytest.mark.parametrize(
    ("settings", "unit", "config"),
    [
        ({"install_runtime": "k3s"}, "k3s", {}),
        ({"install_runtime": "k3s", "k3s_role": "first_server"}, "k3s", {"cluster-init": "true"}),
        (JOIN, "k3s-agent", {"server": JOIN["k3s_server"], "token-file": TOKEN}),
        ({**JOIN, "k3s_role": "server"}, "k3s", {"server": JOIN["k3s_server"], "token-file": TOKEN}),
    ],
)
def test_the_roles_of_k3s(bare, settings, unit, config):
    bare.finish(stage.stage, **settings)
    written = yaml.parse_mapping(bare.read(CONFIG))
    assert {key: str(value).lower() for key, value in written.items()} == config
    role = "agent" if unit == "k3s-agent" else "server"
    assert f"ExecStart={K3S} {role}\n" in bare.read(f"/etc/systemd/system/{unit}.service")
    assert bare.running == {f"{unit}.service"}


def test_the_token_and_the_proxys_password_are_only_in_files_for_root(bare):
    settings = {**JOIN, "proxy": "http://me:hunter2@proxy.example:3128", "no_proxy": ".corp"}
    first = stage.stage(bare.node(**settings))
    done = bare.finish(stage.stage, **settings)
    holders = {(put.mode, put.is_secret) for put in of_kind(done, PutFile) if "hunter2" in put.text}
    assert (holders, bare.read(TOKEN)) == ({(0o600, True)}, SECRET + "\n")
    assert "first.example,.corp\n" in bare.read("/etc/gpunode/proxy.env")
    node = bare.node(**settings)
    assert "hunter2" not in repr([first, done, node.settings]) + node.snapshot.model_dump_json()


def test_a_wrong_token_can_be_put_right_without_a_new_download(bare):
    bare.starts = False
    with pytest.raises(AssertionError):
        bare.finish(stage.stage, **{**JOIN, "k3s_token": "wrong"})
    bare.starts = True
    assert not of_kind(bare.finish(stage.stage, **JOIN), Fetch)
    assert bare.read(TOKEN) == SECRET + "\n"


def test_k3s_is_always_fetched_with_a_checksum(bare):
    def fetches(**settings):
        return of_kind(stage.stage(bare.node(install_runtime="k3s", **settings)), Fetch)

    directory = "https://github.com/k3s-io/k3s/releases/download/v1.34.1%2Bk3s1"
    assert fetches(runtime_version="v1.34.1") == [
        Fetch(f"{directory}/k3s", K3S, 0o755, checksums=f"{directory}/sha256sum-amd64.txt")
    ]
    bare.write("/etc/rancher/k3s/config.yaml", "data-dir: /srv/k3s\n").base["architecture"] = "aarch64"
    images = "k3s-airgap-images-arm64.tar.zst"
    assert fetches(k3s_source="files/", k3s_sha256="AB" * 32, k3s_images=True) == [
        Fetch("files/k3s-arm64", K3S, 0o755, sha256="ab" * 32),
        Fetch(f"files/{images}", f"/srv/k3s/agent/images/{images}", checksums="files/sha256sum-arm64.txt"),
    ]


def test_no_link_hides_a_program_that_is_there(bare):
    done = bare.program("/usr/bin/ctr").write("/usr/local/bin/kubectl", "").finish(stage.stage, **JOIN)
    assert [run.argv[-1] for run in of_kind(done, RunCommand)] == ["/usr/local/bin/crictl"]


@pytest.mark.parametrize("site", [None, "https://mirror.example/rancher"])
def test_k3s_under_selinux_gets_its_policy_from_a_signed_repository(tmp_path, site):
    host = offering(tmp_path, "dnf")
    host.base["is_selinux_enforcing"], host.upstream = True, {"k3s-selinux": ["1.6-1.el9"]}
    done = host.finish(stage.stage, runtime_repo=site, **JOIN)
    site, source = site or "https://rpm.rancher.io", host.read("/etc/yum.repos.d/gpunode-k3s.repo")
    assert (done[0].source, done[0].fingerprints[0][-8:]) == (f"{site}/public.key", "E257814A")
    assert f"baseurl={site}/k3s/stable/common/centos/9/noarch\n" in source and "\ngpgcheck=1" in source
    assert "k3s-selinux" in host.base["installed"] and of_kind(done, RunCommand)[-1].argv == (
        "restorecon",
        K3S,
    )


def test_a_site_with_its_own_k3s_is_not_sent_to_rancher_for_the_policy(tmp_path):
    host = offering(tmp_path, "dnf")
    host.base["is_selinux_enforcing"] = True
    assert not of_kind(host.finish(stage.stage, k3s_source="files", **JOIN), Fetch)
    assert "gpunode can install it if you set gpu_runtime_repo" in host.last.blockers[0].remedy


@pytest.mark.parametrize(
    ("release", "has_v2", "flags"),
    [("1.35.5", False, ["fail-cgroupv1=false"]), ("1.35.5", True, None), ("1.30.14", False, None)],
)
def test_a_kubelet_that_would_refuse_cgroup_v1_is_told_not_to(bare, release, has_v2, flags):
    bare.path("/proc").mkdir()
    if has_v2:
        bare.write("/sys/fs/cgroup/cgroup.controllers", "cpu\n")
    bare.state["kernel"] = kernel.describe(Tree(str(bare.root)), bare.driver)
    assert bare.state["kernel"]["has_cgroup_v2"] == has_v2
    bare.k3s_release = f"{release}+k3s1"
    bare.finish(stage.stage, k3s_source="files", **JOIN)
    assert yaml.parse_mapping(bare.read(CONFIG)).get("kubelet-arg+") == flags


def test_a_new_unit_is_a_disruption_only_where_a_reload_takes_gpus(bare):
    assert not stage.stage(bare.node(**JOIN)).disruption
    bare.state["reload_would_cut_off"] = ["docker-abc.scope"]
    assert "docker-abc.scope" in stage.stage(bare.node(**JOIN)).disruption


@pytest.mark.parametrize(
    ("engine", "safe", "vulnerable"),
    [
        (
            "containerd",
            "1.7.36 2.0.13 2.2.10 2.3.7 2.4.2 2.5.0",
            "1.6.39 1.7.35 2.1.9 2.2.1 2.2.9 2.3.0 2.4.1",
        ),
        ("docker", "29.9.3 29.10.0 30.0.0", "25.0.14 29.1.3 29.8.2 29.9.2"),
        ("k3s", "1.34.13 1.35.10 1.37.2 1.38.0", "1.33.13 1.35.5 1.35.9 1.36.0"),
    ],
)
def test_a_fix_counts_on_its_own_line_and_on_later_ones(engine, safe, vulnerable):
    assert [one for one in safe.split() if advisories.described(engine, Version(one))] == []
    assert [one for one in vulnerable.split() if not advisories.described(engine, Version(one))] == []


@pytest.mark.parametrize(
    ("offers", "taken"),
    [
        ("2.2.10 2.4.2 2.10.0 2.9.1", "2.10.0"),
        ("2.2.10 2.3.6 2.4.1", "2.2.10"),
        ("2.4.2 3.0.0", "2.4.2"),
        ("2.4.1 3.0.0", "3.0.0"),
    ],
)
def test_the_default_is_the_newest_safe_release_on_offer(tmp_path, offers, taken):
    host = offering(tmp_path, offers={"containerd.io": [f"{one}-1" for one in offers.split()]})
    host.finish(stage.stage, install_runtime="containerd")
    assert (packages_of(host), host.last.notices) == ({"containerd.io": f"{taken}-1*"}, ())


def test_the_default_is_not_chosen_from_old_lists(bare):
    bare.finish(stage.stage, 3, install_runtime="containerd")
    assert "containerd.io" in bare.base["offered"]
    bare.base["refreshed"] -= 3600
    bare.upstream = {"containerd.io": ["2.2.10-1", "2.2.11-1"]}
    bare.finish(stage.stage, install_runtime="containerd")
    assert packages_of(bare) == {"containerd.io": "2.2.11-1*"}


def test_a_list_that_cannot_be_read_leaves_the_last_known_safe_release(tmp_path):
    host = offering(tmp_path, "dnf", offers={"other": ["1-1"]})
    host.base["are_offers_whole"] = False
    host.finish(stage.stage, install_runtime="docker")
    assert packages_of(host) == {
        "docker-ce": "29.9.3*",
        "docker-ce-cli": "29.9.3*",
        "containerd.io": "2.4.2*",
    }


@pytest.mark.parametrize(
    ("docker", "containerd", "cve", "held"),
    [("29.1.3", "2.4.2", "CVE-2026-34040", "*"), ("29.9.3", "2.2.1", "CVE-2026-53488", "")],
)
def test_a_vulnerable_release_is_installed_only_when_asked_for(tmp_path, docker, containerd, cve, held):
    offers = {name: [f"5:{docker}-1"] for name in ("docker-ce", "docker-ce-cli")}
    host = offering(tmp_path, offers={**offers, "containerd.io": [f"{containerd}-1"]})
    host.finish(stage.stage, install_runtime="docker")
    (blocker,) = host.last.blockers
    assert cve in blocker.evidence and f"gpu_runtime_version={docker}." in blocker.remedy
    assert packages_of(host) == {}
    host.finish(stage.stage, install_runtime="docker", runtime_version=docker)
    assert packages_of(host)["docker-ce"] == f"5:{docker}-1*"
    assert packages_of(host)["containerd.io"] == f"{containerd}-1{held}"
    assert cve in host.last.notices[0]
    assert host.finish(stage.stage, install_runtime="docker") == [] and cve in host.last.notices[0]


def test_the_default_docker_does_not_upgrade_the_containerd_beneath(bare):
    assert not bare.has({"containerd.io": "1.7.36-1"}).finish(stage.stage, install_runtime="docker")
    assert "would replace the containerd" in bare.last.blockers[0].evidence
    bare.finish(stage.stage, install_runtime="docker", runtime_version="29.1.3")
    assert packages_of(bare)["containerd.io"] == "1.7.36-1*" and "docker.service" in bare.running


def test_k3s_has_a_safe_default_and_tells_of_a_vulnerable_one(bare):
    first = stage.stage(bare.node(**JOIN))
    assert "/v1.35.10%2Bk3s1/" in of_kind(first, Fetch)[0].source and not first.notices
    assert "CVE-2026-53493" in stage.stage(bare.node(runtime_version="1.35.5", **JOIN)).notices[0]
    bare.k3s_release = "1.35.5+k3s1"
    bare.finish(stage.stage, k3s_source="files", **JOIN)
    assert bare.finish(stage.stage, **JOIN) == [] and "Release 1.35.10 has none" in bare.last.notices[0]


def test_the_default_k3s_does_not_join_servers_of_another_release(bare, tmp_path):
    server = offering(tmp_path / "server")
    assert k3s.reason_not_to_join(bare.node(**JOIN), {"one": server.node()}) is None
    server.finish(stage.stage, install_runtime="k3s")
    assert k3s.reason_not_to_join(bare.node(**JOIN), {"one": server.node()}) is None
    server.state["versions"][K3S] = "k3s version v1.33.4+k3s1 (abc)"
    servers = {"one": server.node()}
    assert "set gpu_runtime_version=v1.33.4+k3s1" in k3s.reason_not_to_join(bare.node(**JOIN), servers)
    assert k3s.reason_not_to_join(bare.node(runtime_version="1.33.4", **JOIN), servers) is None


@pytest.mark.parametrize(
    ("manager", "system", "source"),
    [
        ("apt", "ubuntu 26.04", "/linux/ubuntu resolute stable"),
        ("dnf", "rocky 10.1", "/linux/rhel/10/$basearch/stable"),
        ("dnf", "ol 8.10", "/linux/rhel/8/$basearch/stable"),
        ("dnf", "centos 9", "/linux/centos/9/$basearch/stable"),
    ],
)
def test_dockers_directory_for_each_distribution(tmp_path, manager, system, source):
    first = stage.stage(offering(tmp_path, manager, system).node(install_runtime="docker"))
    assert f"https://download.docker.com{source}\n" in of_kind(first, PutFile)[0].text


@pytest.mark.parametrize(
    ("manager", "system", "engine", "result"),
    [
        ("dnf", "amzn 2023", "docker", {"docker": "25.0.14-1.amzn2023.0.1"}),
        ("dnf", "amzn 2023", "containerd", {"containerd": "2.2.10-1.amzn2023.0.1*"}),
        ("dnf", "fedora 44", "docker", {"moby-engine": "29.9.3-1.fc44*"}),
        ("apt", "linuxmint 22", "containerd", {"containerd": "1.7.28-0ubuntu1"}),
        ("apt", "debian", "docker", {"docker.io": "28.5.2+dfsg1-1", "docker-cli": "28.5.2+dfsg1-1"}),
        ("zypper", "opensuse-tumbleweed 20261101", "docker", {"docker": "29.9.3_ce-1.1*"}),
    ],
)
def test_elsewhere_the_distributions_engine_is_held_only_if_it_is_safe(
    tmp_path, manager, system, engine, result
):
    offers = {name: [version.rstrip("*")] for name, version in result.items()}
    host = offering(tmp_path, manager, f"{system} forky", offers)
    done = host.finish(stage.stage, install_runtime=engine)
    assert (packages_of(host), host.running, of_kind(done, Fetch)) == (result, {f"{engine}.service"}, [])
    assert bool(of_kind(done, Hold)) != ("is not held" in " ".join(host.last.notices))


def test_the_distributions_runc_stays_for_podman_and_dockers_containerd_is_not_replaced(tmp_path):
    offers = {"containerd": ["1.7.36-1"], "docker.io": ["29.9.3-1"]}
    host = offering(tmp_path / "podman", "apt", "pop 24.04", offers).has({"runc": "1.3.6-1", "podman": "4"})
    (install,) = of_kind(host.finish(stage.stage, install_runtime="containerd"), Install)
    assert (install.versions, install.replaces) == ((("containerd", ""),), ())
    host = offering(tmp_path / "io", "apt", "pop 24.04", offers).has({"containerd.io": "2.4.2-1"})
    assert not host.finish(stage.stage, install_runtime="docker")
    assert "would replace the containerd" in host.last.blockers[0].evidence


@pytest.mark.parametrize("settings", [{"install_runtime": "docker"}, JOIN], ids=["docker", "k3s"])
@pytest.mark.parametrize(
    ("version", "ending", "names"),
    [
        ("6.12.0-124.8.1.el10_1", ".x86_64", "kernel-modules-extra"),
        ("6.12.0-150.el10", ".aarch64+64k", "kernel-64k-modules-extra"),
        (
            "6.12.0-107.59.3.4.el9uek",
            ".x86_64",
            "kernel-uek-modules-extra kernel-uek-modules-extra-netfilter",
        ),
        ("5.14.0-570.12.1.el9_6", ".x86_64", ""),
    ],
)
def test_netfilter_modules_come_for_the_running_kernel(tmp_path, settings, version, ending, names):
    extras = {name: [version, "6.99.0-1.el10"] for name in names.split()}
    host = offering(tmp_path, "dnf", "ol 10.1", {**OFFERS["dnf"], **extras})
    host.base["kernel"] = version + ending
    host.finish(stage.stage, **settings)
    installed = {name: one for name, one in packages_of(host).items() if name.startswith("kernel")}
    assert installed == dict.fromkeys(extras, version) and host.running


@pytest.mark.parametrize("settings", [{"install_runtime": "docker"}, JOIN], ids=["docker", "k3s"])
def test_no_engine_starts_on_a_kernel_whose_netfilter_modules_are_gone(tmp_path, settings):
    host = offering(
        tmp_path, "dnf", "rocky 10.0", {**OFFERS["dnf"], "kernel-modules-extra": ["6.12.0-124.el10"]}
    )
    host.base["kernel"] = "6.12.0-55.el10_0.x86_64"
    assert not of_kind(host.finish(stage.stage, **settings), Install | Service)
    assert "kernel-modules-extra 6.12.0-55.el10_0" in host.last.blockers[0].evidence


@pytest.mark.parametrize(("system", "built_for"), [("rhel 8.10", 8), ("almalinux 10.1", 9), ("amzn 2023", 8)])
def test_the_policy_of_k3s_for_each_distribution(tmp_path, system, built_for):
    host = offering(tmp_path, "dnf", system)
    host.base["is_selinux_enforcing"] = True
    assert f"/centos/{built_for}/noarch\n" in of_kind(stage.stage(host.node(**JOIN)), PutFile)[0].text


@pytest.mark.parametrize("settings", [{"install_runtime": "k3s"}, JOIN], ids=["server", "agent"])
def test_in_an_image_k3s_is_enabled_and_never_started(bare, settings):
    bare.finish(stage.stage, image_gpus="l4", **settings)
    assert (len(bare.enabled), bare.running, bare.last.blockers) == (1, set(), ())
    assert bare.path(TOKEN).exists() == ("holds gpu_k3s_token" in bare.last.notices[-1]) == (settings is JOIN)


def test_a_builder_on_which_k3s_has_run_makes_no_image(bare):
    bare.finish(stage.stage, **JOIN)
    assert (
        "would share its certificates" in stage.stage(bare.node(image_gpus="l4", **JOIN)).blockers[0].evidence
    )
    bare.running.clear()
    assert stage.stage(bare.write(k3s.NODE_PASSWORD, "x").node(image_gpus="l4", **JOIN)).blockers
