import pytest

from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, OPERATOR, RUNTIME, V3
from tests.support.software.distributions import GENERATED, K0S_ROOT, MARKER, OLD, STOCK, k0s, microk8s
from tests.support.software.rancher import default_table, nvidia_tables, rke2, snippet

RULE = "wrong-runtime-config-edited"
RENDERED = f"{K3S_DIRECTORY}/config.toml"


@pytest.mark.parametrize("name", ["k3s", "rke2", "k0s", "microk8s"])
def test_settings_in_containerds_usual_file_are_named_and_left(host, name):
    install = {"k3s": type(host).k3s, "rke2": rke2, "k0s": k0s, "microk8s": microk8s}[name]
    install(host).write(CONTAINERD_CONFIG, snippet())
    found = host.finding(RULE)
    title = {"rke2": "RKE2", "microk8s": "MicroK8s"}.get(name, name)
    assert f"the containerd of {title} does not read it" in found.evidence
    assert found.severity == "warning" and found.remedy.endswith("set gpu_default_runtime=true.")
    assert CONTAINERD_CONFIG not in host.write_plan(default_runtime=True).files
    assert host.finding(RULE).severity == "advice"


def test_the_drop_in_of_nvidia_ctk_is_followed(host):
    host.k3s().write(CONTAINERD_CONFIG, 'imports = ["conf.d/*.toml"]\n')
    assert RULE not in host.rules()
    host.write("/etc/containerd/conf.d/99-nvidia.toml", snippet())
    assert host.finding(RULE).evidence.startswith(
        '/etc/containerd/conf.d/99-nvidia.toml has the "nvidia" runtime'
    )


@pytest.mark.parametrize("settings", [{}, {"runtimes": "k3s"}])
def test_a_containerd_that_uses_the_file_is_no_cause_for_alarm(host, settings):
    assert RULE not in host.k3s().containerd(snippet()).rules(**settings)
    host.write(CONTAINERD_CONFIG, 'disabled_plugins = ["io.containerd.grpc.v1.cri"]\n' + snippet())
    assert RULE in host.rules(**settings)


def test_a_stray_file_that_does_not_parse_breaks_nothing(host):
    assert not host.k3s().runs(nvidia=RUNTIME).write(CONTAINERD_CONFIG, "[").rules()


def test_in_a_tree_only_a_unit_shows_that_the_file_is_used(tree):
    assert RULE in tree.write(RENDERED, "").write(CONTAINERD_CONFIG, snippet()).rules()
    assert RULE not in tree.write("/lib/systemd/system/containerd.service", "[Service]\n").rules()


def test_an_edit_of_the_rendered_file_is_carried_over_without_a_restart(host):
    host.k3s().runs("nvidia", nvidia=RUNTIME).write(RENDERED, "version = 3\n" + nvidia_tables(V3))
    assert not host.rules()
    host.write(RENDERED, host.read(RENDERED) + default_table(V3))
    assert f"{RENDERED} has nvidia as the default, but k3s regenerates" in host.finding(RULE).evidence
    plan = host.write_plan(default_runtime=True)
    assert RENDERED not in plan.files and not plan.restarts
    assert not host.rules()


def test_the_operator_writes_the_rendered_file_by_design(host):
    binary = f"{OPERATOR}/nvidia-container-runtime"
    assert host.operator().k3s().write(RENDERED, snippet(binary)).finding(RULE).severity == "advice"


def test_a_file_that_the_engine_imports_too_is_the_right_one(host):
    imports = 'imports = ["/etc/containerd/conf.d/*.toml"]\n'
    host.write(CONTAINERD_CONFIG, imports).write("/etc/containerd/conf.d/gpu.toml", snippet())
    assert not microk8s(host, imports + STOCK).runs("nvidia", nvidia=RUNTIME).rules()


@pytest.mark.parametrize("path", [K0S_ROOT, GENERATED])
def test_an_edit_of_what_k0s_or_microk8s_generates_is_named_and_left(host, path):
    k0s(host, OLD) if path == K0S_ROOT else microk8s(host)
    assert RULE not in host.write(path, MARKER + "[").rules()
    evidence = host.write(path, MARKER + snippet()).finding(RULE).evidence
    assert evidence.startswith(f'{path} has the "nvidia" runtime and nvidia as the default, but')
    assert path not in host.write_plan(default_runtime=True).files and RULE not in host.rules()
