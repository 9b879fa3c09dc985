"""The k3s stand-in configures and runs containerd as k3s does."""

from collections.abc import Callable

import pytest

import lab
from lab import Node
from tests.support.docs import run_example

pytestmark = [pytest.mark.lab, pytest.mark.extended]

Boot = Callable[..., Node]

ETC = "/var/lib/rancher/k3s/agent/etc/containerd"
BASE = '{{ template "base" . }}\n'


def write(node: Node, path: str, text: str) -> None:
    node.exec("install", "-D", "-m", "644", "/dev/stdin", path, input=text, check=True)


def restarts(node: Node) -> bool:
    return node.exec("timeout", "60", "systemctl", "restart", "k3s").returncode == 0


def rendered(node: Node, directory: str = ETC) -> str:
    return node.exec("cat", f"{directory}/config.toml", check=True).stdout


def test_processes_look_like_the_originals_and_pods_outlive_them(boot: Boot) -> None:
    node = boot("k3s")
    assert node.exec("k3s", "--version").stdout.startswith("k3s version v1.33.")
    commands = [line.strip() for line in node.exec("ps", "-eo", "args").stdout.splitlines()]
    assert "/usr/local/bin/k3s server" in commands
    assert "containerd" in commands
    pid = node.start_pod("sleep", "600")
    assert restarts(node)
    assert node.exec("cat", f"/proc/{pid}/comm").stdout == "sleep\n"
    assert str(pid) in node.exec("k3s", "ctr", "tasks", "ls").stdout.split()


def test_the_default_runtime_must_have_been_detected(boot: Boot) -> None:
    node = boot("k3s")
    write(node, "/etc/rancher/k3s/config.yaml", "default-runtime: runc\n")
    assert not restarts(node)
    refused = node.exec("k3s", "server", "--default-runtime=crun")
    assert "default runtime crun was not found" in refused.stderr
    write(node, "/etc/rancher/k3s/config.yaml.d/gpu.yaml", "default-runtime: nvidia\n")
    assert restarts(node)
    assert 'default_runtime_name = "nvidia"' in rendered(node)


def test_one_template_is_used_and_it_picks_the_base(boot: Boot) -> None:
    node = boot("k3s")
    write(node, f"{ETC}/config.toml.tmpl", BASE + '# {{ (index .ExtraRuntimes "nvidia").BinaryName }}\n')
    assert restarts(node)
    assert "version = 2\n" in rendered(node)
    assert "# /usr/bin/nvidia-container-runtime\n" in rendered(node)
    write(node, f"{ETC}/config-v3.toml.tmpl", BASE)
    assert restarts(node)
    assert "version = 3\n" in rendered(node)
    assert "# /usr/bin" not in rendered(node)


def test_a_bad_template_stops_the_service(boot: Boot) -> None:
    node = boot("k3s")
    twice = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.nvidia]\n"
    write(node, f"{ETC}/config-v3.toml.tmpl", BASE + twice)
    assert not restarts(node)
    assert "already exists" in node.exec("cat", "/var/lib/rancher/k3s/agent/containerd/containerd.log").stdout
    write(node, f"{ETC}/config-v3.toml.tmpl", "{{ .NoSuchField }}")
    assert "can't evaluate field NoSuchField" in node.exec("k3s", "server").stderr


def test_an_upgrade_starts_to_search_the_services_path(boot: Boot) -> None:
    node = boot("k3s-old")
    write(node, "/srv/k3s/agent/etc/containerd/config-v3.toml.tmpl", BASE)
    node.exec("systemctl", "restart", "k3s-agent", check=True)
    before = rendered(node, "/srv/k3s/agent/etc/containerd")
    assert "runtimes.batch" in before
    assert "nvidia" not in before
    node.upgrade_k3s()
    assert "runtimes.batch" not in rendered(node, "/srv/k3s/agent/etc/containerd")
    assert node.gpu_pod().stdout.count("UUID") == 2


def test_an_upgrade_brings_the_cdi_handler(boot: Boot) -> None:
    node = boot("operator-missing-mounts")
    assert node.host_data["gpu_default_runtime"] is True
    assert "nvidia-cdi" not in rendered(node)
    node.upgrade_k3s()
    assert '"/usr/local/nvidia/toolkit/nvidia-container-runtime.cdi"' in rendered(node)
    devices = node.pod("ls", "/dev", handler="nvidia-cdi", env={"NVIDIA_VISIBLE_DEVICES": "all"})
    assert "nvidia1" in devices.stdout.split()


def test_as_rke2_it_has_its_own_names_and_a_containerd_with_arguments(boot: Boot) -> None:
    node = boot("rke2-agent")
    assert "rke2 version v1.35.3+rke2r1" in node.exec("/opt/rke2/bin/rke2", "--version").stdout
    directory = "/srv/rke2/agent/etc/containerd"
    assert f"containerd -c {directory}/config.toml" in node.exec("ps", "-eo", "args").stdout
    assert f'imports = ["{directory}/config-v3.toml.d/*.toml"]' in rendered(node, directory)
    node.exec("systemctl", "start", "rke2-server")
    states = node.exec("systemctl", "is-active", "rke2-server", "rke2-agent").stdout
    assert states.split() == ["inactive", "active"]
    write(node, "/etc/rancher/rke2/config.yaml", "default-runtime: nvidia\n")
    refused = node.exec("/opt/rke2/bin/rke2", "agent", "--data-dir", "/srv/rke2")
    assert "default runtime nvidia was not found" in refused.stderr
    node.exec("sh", "-c", r"printf '# caf\351\n' >/etc/rancher/rke2/config.yaml", check=True)
    assert "UTF-8" in node.exec("/opt/rke2/bin/rke2", "agent").stderr


def test_the_manuals_example_runs(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    up = Node.up
    monkeypatch.setattr(Node, "up", lambda _, scenario: up(name, scenario))  # Not somebody's own `demo`.
    try:
        assert run_example("docs/lab.md", 0, lab=lab)["node"].name == name
    finally:
        Node(name).down()
