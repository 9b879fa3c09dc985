import pytest

from tests.support.hosts import K3S_DIRECTORY, OPERATOR, RUNTIME, V2, V3

OLD, NEW = "1.30.4", "1.33.1"
V2_TEMPLATE, V3_TEMPLATE = f"{K3S_DIRECTORY}/config.toml.tmpl", f"{K3S_DIRECTORY}/config-v3.toml.tmpl"
CONFIG = "/etc/rancher/k3s/config.yaml"
DROP_IN = f"{CONFIG}.d/zz-gpunode.yaml"
BASE = '{{ template "base" . }}\n'
OFF_THE_PATH = "Environment=PATH=/opt/only"


@pytest.mark.parametrize("version", [OLD, NEW])
def test_a_toolkit_that_k3s_will_find_costs_only_a_restart(host, version):
    plan = host.k3s(version).plan()
    assert (plan.files, list(plan.restarts)) == ({}, ["k3s.service"])
    assert host.runs(nvidia=RUNTIME).plan().is_empty


@pytest.mark.parametrize(
    ("version", "needs_template"), [("1.30.5", True), ("1.30.6", False), ("1.31.1", True), ("1.32.0", False)]
)
def test_nvidia_cdi_needs_a_template_until_k3s_detects_it(host, version, needs_template):
    assert list(host.operator().k3s(version).plan().files) == [V2_TEMPLATE] * needs_template


def test_new_k3s_gets_a_v3_template_with_a_guard(host):
    host.k3s(NEW, lines=OFF_THE_PATH).write_plan()
    text = host.read(V3_TEMPLATE)
    assert text.startswith(BASE)
    assert (
        f'{{{{ if not (index .ExtraRuntimes "nvidia").BinaryName }}}}\n[{V3}.containerd.runtimes."nvidia"]'
        in text
    )
    assert "SystemdCgroup = {{ .SystemdCgroup }}" in text
    assert host.runs(nvidia=RUNTIME).plan().is_empty


def test_a_users_v2_template_is_extended_and_never_hidden(host):
    theirs = BASE + f'[{V2}.containerd.runtimes.kata]\n  runtime_type = "io.containerd.kata.v2"'
    plan = host.k3s(NEW, lines=OFF_THE_PATH).write(V2_TEMPLATE, theirs).write_plan()
    assert list(plan.files) == [V2_TEMPLATE]
    assert host.read(V2_TEMPLATE).startswith(theirs + "\n")
    assert f'[{V2}.containerd.runtimes."nvidia"]' in host.read(V2_TEMPLATE)


def test_an_upgrade_that_detects_the_handler_changes_nothing(host):
    host.operator().k3s(OLD).write_plan()
    binary = f"{OPERATOR}/nvidia-container-runtime"
    assert host.k3s(NEW).runs(nvidia=binary, nvidia_cdi=binary + ".cdi").plan().is_empty


def test_a_frozen_template_gets_the_handler_unguarded(host):
    frozen = f"version = 2\n[{V2}.containerd.runtimes.runc.options]\n  SystemdCgroup = true\n  Root = '/r'\n"
    host.k3s(OLD).write(V2_TEMPLATE, frozen).write_plan()
    ours = host.read(V2_TEMPLATE).removeprefix(frozen)
    assert RUNTIME in ours and "SystemdCgroup = true" in ours and "{{" not in ours


@pytest.mark.parametrize("table", [f"[{V3}.containerd.runtimes.nvidia]", f"[{V3}]"])
def test_a_template_that_would_stop_k3s_blocks_the_restart(host, table):
    host.k3s().write(V3_TEMPLATE, BASE + table + "\nmine = 1\n")
    assert f"declares {table}" in host.finding("k3s-template-broken").evidence
    assert host.plan(default_runtime=True).is_empty


def test_a_table_of_another_dialect_is_no_duplicate(host):
    host.k3s().write(V3_TEMPLATE, BASE + f"[{V2}.containerd.runtimes.nvidia]\n  x = {{{{ .Y }}}}\n")
    assert host.finding("k3s-template-broken").severity == "warning"
    assert list(host.plan().restarts) == ["k3s.service"]


def test_the_containerd_inside_k3s_is_no_engine_of_its_own(host):
    inner = {"pid": 8, "name": "containerd", "program": "/var/lib/rancher/k3s/data/0a/bin/k3s", "folder": "/"}
    for unit in ("k3s.service", ""):
        host.k3s().runs(nvidia=RUNTIME).state["processes"] = [{**inner, "unit": unit, "flags": {}}]
        assert not host.rules()


@pytest.mark.parametrize(
    ("value", "rule"), [("no", "runtime-restart-pending"), ("true", "runtime-not-found")]
)
def test_k3s_on_docker_is_named(host, value, rule):
    assert host.k3s().write(CONFIG, f"docker: {value}\n").rules() == {rule}
    assert host.report(default_runtime=True).status != "healthy"


def test_a_tree_with_only_k3s_settings_gets_the_drop_in(tree):
    assert tree.program(RUNTIME).write(CONFIG, "").apply(default_runtime=True).status == "changed"
    assert tree.path(DROP_IN).exists() and not tree.path(K3S_DIRECTORY).exists()


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (BASE + "{{ if .X }}\n", 2),
        (BASE + "\n{{ end }}", 3),
        (BASE + "{{ .X\n", 2),
        (BASE + "# BEGIN gpunode\n", 2),
        (BASE + "[plugins.foo\n", 2),
    ],
)
def test_a_template_that_does_not_parse_is_reported_with_its_line(host, text, line):
    host.k3s().write(V3_TEMPLATE, text)
    assert host.finding("config-file-invalid").evidence.startswith(f"{V3_TEMPLATE}:{line}: ")
    assert host.plan().is_empty


@pytest.mark.parametrize(
    ("command", "lines", "files"),
    [
        ("agent \\\n  '--data-dir' \\\n  '/srv/my k3s'", "", {}),
        ("agent \\\r -d '/srv/my k3s'\r", "", {}),
        ('agent "-d=/srv/my k3s"', "", {CONFIG: "data-dir: /loses\n"}),
        (
            "agent",
            "EnvironmentFile=-/etc/default/%N",
            {"/etc/default/k3s-agent": "K3S_DATA_DIR='/srv/my k3s'\n"},
        ),
        ("agent", "", {CONFIG: "data-dir: /loses\n", f"{CONFIG}.d/10.yml": 'data-dir: "/srv/my k3s/"\n'}),
        ("agent --config /etc/k.yaml", "", {"/etc/k.yaml": "data-dir: /srv/my k3s  # big\n"}),
    ],
)
def test_data_dir_is_honoured_in_one_read(host, command, lines, files):
    host.operator().k3s(OLD, command, lines, unit="k3s-agent")
    for path, text in files.items():
        host.write(path, text)
    assert "but it runs with another one" in host.finding("runtime-not-registered").blocked_reason
    host.write("/srv/my k3s/agent/etc/containerd/config.toml", "").requests = 0
    plan = host.plan()
    assert list(plan.files) == ["/srv/my k3s/agent/etc/containerd/config.toml.tmpl"]
    assert (list(plan.restarts), host.requests) == (["k3s-agent.service"], 1)


def test_the_default_comes_and_goes_with_a_drop_in(host):
    host.k3s().write(CONFIG, "default-runtime: crun\n").write_plan(default_runtime=True)
    assert host.read(DROP_IN).endswith("\ndefault-runtime: nvidia\n")
    assert host.runs("nvidia", nvidia=RUNTIME).plan(default_runtime=True).is_empty
    assert host.plan().is_empty
    assert host.write_plan(default_runtime=False).restarts
    assert not host.path(DROP_IN).exists()


@pytest.mark.parametrize(
    ("k3s", "reason"),
    [
        ({"lines": OFF_THE_PATH}, "k3s would not start"),
        ({"version": "1.27.8"}, "has no default-runtime option"),
        ({"command": "server --default-runtime crun"}, "overrides gpunode's drop-in"),
    ],
)
def test_a_default_that_cannot_work_is_not_written(host, k3s, reason):
    host.k3s(**k3s)
    assert reason in host.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason
    assert DROP_IN not in host.plan(default_runtime=True).files


def test_k3s_is_not_restarted_into_a_default_that_it_cannot_find(host):
    host.k3s(lines=OFF_THE_PATH).write(CONFIG, "default-runtime: nvidia\n")
    assert "will not detect that runtime" in host.finding("runtime-not-registered").blocked_reason


def test_a_handler_from_an_imported_drop_in_counts(host):
    host.k3s(lines=OFF_THE_PATH).runs(nvidia=RUNTIME)
    host.write(
        f"{K3S_DIRECTORY}/config.toml",
        f'version = 3\nimports = ["{K3S_DIRECTORY}/config-v3.toml.d/*.toml"]\n',
    )
    drop_in = f'version = 3\n[{V3}.containerd.runtimes.nvidia.options]\nBinaryName = "{RUNTIME}"\n'
    assert host.write(f"{K3S_DIRECTORY}/config-v3.toml.d/n.toml", drop_in).plan().is_empty


def test_the_operators_imported_default_is_believed_and_left_alone(host):
    host.k3s().runs("nvidia", nvidia=RUNTIME)
    host.write(f"{K3S_DIRECTORY}/config.toml", 'version = 3\nimports = ["config-v3.toml.d/*.toml"]\n')
    drop_in = f'version = 3\n[{V3}.containerd]\ndefault_runtime_name = "nvidia"\n'
    host.write(f"{K3S_DIRECTORY}/config-v3.toml.d/99-nvidia.toml", drop_in)
    assert not host.rules(default_runtime=True)
    assert "SET_AS_DEFAULT" in host.finding("default-runtime-unwanted", default_runtime=False).blocked_reason
    assert host.plan(default_runtime=False).is_empty


def test_k3s_on_an_outside_containerd_is_left_alone(host):
    host.k3s(command="server --container-runtime-endpoint /run/containerd/containerd.sock").containerd()
    assert list(host.plan().restarts) == ["containerd.service"]


def test_no_token_reaches_the_snapshot(host):
    host.k3s(command="agent --token one-secret", lines="Environment=K3S_TOKEN=two-secret")
    snapshot = host.write(CONFIG, "token: three-secret\n").plan().host.snapshot.model_dump_json()
    assert not any(f"{number}-secret" in snapshot for number in ("one", "two", "three"))


def test_yaml_that_does_not_parse_is_reported_with_its_line(host):
    host.k3s().write(CONFIG, "token: x\nnode-label: a: b\n")
    assert host.finding("config-file-invalid").evidence.startswith(f"{CONFIG}:2: not valid YAML")
