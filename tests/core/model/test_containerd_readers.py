"""1.x, 2.0 to 2.2, and 2.3 each read the same files in their own way. What 2.3 does was seen on 2.3.4."""

import pytest

from gpunode.formats import toml
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, V2, V3

V1 = "plugins.cri"
DROP_IN = "/etc/containerd/conf.d/cri.toml"
IMPORTS = 'imports = ["conf.d/*.toml"]\n'
MISMATCH = "containerd-config-version-mismatch"


def handler(table, name="runc", options="SystemdCgroup = true"):
    key = f"{table}.containerd.runtimes.{name}"
    return f'[{key}]\nruntime_type = "io.containerd.runc.v2"\n[{key}.options]\n{options}\n'


def cni(table):
    return f'[{table}.cni]\nconf_dir = "/mine"\n'


def nvidia_options(tree):
    (engine,) = tree.plan().host.engines
    key = ("containerd", "runtimes", "nvidia", "options")
    return {str(reader.release): toml.lookup(reader.cri, key) for reader in engine.readers}


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (handler(V2), "Put version = 2 at the top"),
        (cni(V2), "Put version = 2 at the top"),
        ("version = 1\n" + handler(V2), "Put version = 2 at the top"),
        ("version = 3\n" + handler(V2), f"Rename its containerd tables to [{V3}.containerd"),
    ],
)
def test_a_tree_whose_tables_only_2_3_reads_is_left_alone(tree, text, remedy):
    tree.write(CONTAINERD_CONFIG, text).apply(default_runtime=True)
    assert tree.read(CONTAINERD_CONFIG) == text
    blocked_reason = tree.finding("runtime-not-registered").blocked_reason
    assert f"2.3 reads [{V2}]" in blocked_reason and remedy in blocked_reason


def test_a_version_2_table_without_runtimes_is_no_blocker_under_version_3(tree):
    tree.write(CONTAINERD_CONFIG, f'version = 3\n[{V2}]\nstream_server_port = "1"\n{handler(V3)}').apply()
    options = {"SystemdCgroup": True, "BinaryName": RUNTIME}
    assert (nvidia_options(tree), tree.rules()) == ({"2.1": options, "2.3": options}, set())


def test_a_handler_that_only_1x_sees_is_given_to_the_others(tree):
    binary = "/opt/nv/nvidia-container-runtime"
    old = handler(V2, options="") + handler(V2, "nvidia", f'BinaryName = "{binary}"')
    tree.write(CONTAINERD_CONFIG, f"version = 2\n{old}{handler(V3)}").apply()
    new = {"SystemdCgroup": True, "BinaryName": binary}
    assert nvidia_options(tree) == {"1.6": {"BinaryName": binary}, "2.1": new, "2.3": new}
    assert tree.plan().is_empty


def test_a_default_that_only_1x_sees_is_given_to_the_others(tree):
    defaults = (
        f'[{t}.containerd]\ndefault_runtime_name = "{n}"\n' for t, n in ((V2, "nvidia"), (V3, "runc"))
    )
    tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n" + "".join(defaults))
    tree.apply(default_runtime=True)
    assert tree.read(CONTAINERD_CONFIG).count('default_runtime_name = "nvidia"') == 2


@pytest.mark.parametrize(("root", "drop_in", "unused"), [(V2, None, V1), (V1, V2, V2)])
def test_2_3_never_gets_both_of_the_older_dialects_in_one_file(host, root, drop_in, unused):
    host.containerd(IMPORTS + cni(root), "2.3.4").write(DROP_IN, handler(drop_in) if drop_in else "")
    host.write_plan()
    assert f"[{root}.containerd.runtimes.nvidia]" in host.read(CONTAINERD_CONFIG)
    assert unused not in host.read(CONTAINERD_CONFIG)


@pytest.mark.parametrize(("release", "is_torn"), [("2.3.4", True), ("1.7.24", False)])
def test_a_file_with_both_is_read_by_chance_on_2_3(host, release, is_torn):
    plan = host.containerd(handler(V1) + cni(V2), release).plan()
    assert any("at random" in found.evidence for found in plan.findings if found.rule == MISMATCH) == is_torn
    assert plan.is_empty == is_torn


@pytest.mark.parametrize(
    "line", ['debug = {level = "info",}', 'debug = {\nlevel = "info"}', r'root = "/\x41"']
)
def test_toml_1_1_stops_only_the_builds_that_lack_it(host, tree, line):
    text = f"version = 3\n{line}\n"
    assert f"{CONTAINERD_CONFIG}:2" in host.containerd(text, "2.3.4").finding("config-file-invalid").evidence
    assert "Most builds" in tree.write(CONTAINERD_CONFIG, text).finding(MISMATCH).evidence
    for release in ("2.1.9+unknown", "2.4.0"):
        host.state["versions"]["/usr/bin/containerd"] = f"containerd x {release}"
        assert "config-file-invalid" not in host.rules()


@pytest.mark.parametrize(("release", "version", "table"), [("2.3.4", 2, V2), ("2.1.9", 3, V3)])
def test_a_drop_in_that_is_too_new_by_its_number_gets_that_of_the_root(host, release, version, table):
    tables = handler(V3, "nvidia", f'SystemdCgroup = true\nBinaryName = "{RUNTIME}"')
    host.containerd(f"version = {version}\n{IMPORTS}{handler(table)}", release).runs(nvidia=RUNTIME)
    assert host.write(DROP_IN, "version = 4\n" + tables).finding(MISMATCH).severity == "error"
    assert not host.write_plan().restarts
    assert (host.read(DROP_IN), host.rules()) == (f"version = {version}\n{tables}", set())


@pytest.mark.parametrize(
    "tables",
    [
        '[plugins."io.containerd.server.v1.grpc"]\nuid = 1\n',
        handler(V3, "nvidia", 'BinaryName = "/x/toolkit/n"'),
    ],
    ids=["of version 4 alone", "the Operator's"],
)
def test_any_other_that_is_too_new_is_only_reported(host, tables):
    host.containerd("version = 3\n" + IMPORTS, "2.3.4").write(DROP_IN, "version = 4\n" + tables)
    assert "RUNTIME_CONFIG_SOURCE=file" in host.finding("config-file-invalid").evidence
    assert host.plan().is_empty
