"""The runtime's stage."""

import pytest

from gpunode.formats import toml, yaml
from gpunode.model.engine import runtimes_key
from gpunode.onhost.collect import kernel
from gpunode.onhost.system.tree import Tree
from gpunode.plan.bootstrap.actions import Fetch, Install, MoveAside, PutFile, RunCommand, Service
from gpunode.plan.bootstrap.runtime import stage
from gpunode.plan.bootstrap.runtime.k3s import CONFIG, TOKEN
from tests.support.hosts import CONTAINERD_CONFIG
from tests.support.stack import K3S, StackHost, of_kind

OFFERS = {
    "apt": {
        "containerd.io": ["1.7.27-1", "2.2.1-1~debian.12~bookworm", "2.2.10-1~debian.12~bookworm"],
        **{name: ["5:29.1.3-1~debian.12~bookworm"] for name in ("docker-ce", "docker-ce-cli")},
    },
    "dnf": {
        "containerd.io": ["2.2.1-2.el9", "2.2.1-10.el9"],
        **{name: ["29.1.3-1.el9"] for name in ("docker-ce", "docker-ce-cli")},
    },
    "zypper": {"containerd": ["1.7.9-150000.1", "1.7.27-150000.123.1"], "docker": ["28.3.3_ce-150000.230.1"]},
}
SECRET = "K10abc::server:hunter2"
JOIN = {"install_runtime": "k3s", "k3s_server": "https://first.example:6443", "k3s_token": SECRET + "\n"}
UNIT = "[Service]\nExecStart=/bin/x\n"


def offering(root, manager="apt"):
    host = StackHost(root, manager)
    host.upstream = OFFERS[manager]
    return host


@pytest.fixture
def bare(tmp_path):
    return offering(tmp_path)


def test_nothing_is_installed_unasked(bare):
    assert bare.finish(stage.stage) == []


@pytest.mark.parametrize(
    ("manager", "asked", "installed", "dialect"),
    [
        ("apt", None, ("containerd.io", "2.2.1-1~debian.12~bookworm"), 3),
        ("apt", "1.7.27", ("containerd.io", "1.7.27-1"), 2),
        ("dnf", None, ("containerd.io", "2.2.1-10.el9"), 3),
        ("zypper", None, ("containerd", "1.7.27-150000.123.1"), 2),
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
    assert versions.keys() == OFFERS[manager].keys() and "29.1.3" in versions["docker-ce-cli"]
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
        ({**JOIN, "runtime_version": "1.34.1"}, {}, {}, "is v1.35.5+k3s1, not v1.34.1+k3s1"),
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
