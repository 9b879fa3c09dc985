"""Files, settings, replies and names that are hostile, or too large."""

import json
import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.cli.snapshot_files import SnapshotFiles
from gpunode.errors import BadFileError, HostError, LimitError, SettingsError
from gpunode.fleet.session import settings_from
from gpunode.formats import blocks, limits, templates, toml, toml_edit, yaml
from gpunode.formats.terminal import printable
from gpunode.model.engine import runtimes_key
from gpunode.model.engines.k3s.template import Template
from gpunode.model.engines.k3s.template_actions import Facts
from gpunode.model.snapshot.export import shareable
from gpunode.onhost.system.tree import Tree
from gpunode.transport import offline
from tests.support.hosts import CONTAINERD_CONFIG, TOOLKIT_CONFIG, V2

examples = settings(derandomize=True, database=None, deadline=None, max_examples=100)
BASE = '{{ template "base" . }}\n'
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))
hostile = st.lists(st.sampled_from([*"\"'\\\n\r\t\x1b\x7f#%$`[]é\u2028 a", "{{", "}}", blocks.END])).map(
    "".join
)


def template(text):
    return Template.parse(text, 2)


REFUSALS = {
    "toml size": (toml.parse, "#" * 300_000, "larger than 256 KiB"),
    "toml values": (toml.parse, "a = [" + "1," * 5000 + "]", "more than 5000 values"),
    "toml arrays": (toml.parse, "\na = " + "[" * 100_000, ":2: nested more than 32"),
    "toml inline tables": (toml.parse, "a = " + "{a=" * 50_000, "nested more than 32"),
    "toml dotted key": (toml.parse, "a" + ".a" * 100_000 + " = 1", "nested more than 32"),
    "toml header": (toml.parse, "[a" + '."a"' * 50_000 + "]", "nested more than 32"),
    "toml header and key": (toml.parse, f"[a{'.a' * 20}]\na{'.a' * 20} = 1", "nested more than 32"),
    "toml digits": (toml.parse, "a = " + "9" * 5000, "64 bits"),
    "toml hex digits": (toml.parse, "a = 0x" + "f" * 5000, "64 bits"),
    "utf-16": (toml.parse, "a = 1".encode("utf-16").decode("utf-8", "surrogateescape"), "save it as UTF-8"),
    "yaml size": (yaml.parse_mapping, "#" * 2_000_000, "larger than 1024 KiB"),
    "yaml brackets": (yaml.parse_mapping, "[" * 1_000_000, "nested more than 32"),
    "yaml dashes": (yaml.parse_mapping, "- " * 100_000, "nested more than 32"),
    "yaml alias bomb": (yaml.parse_mapping, BOMB, "more than 50000 values"),
    "yaml alias tower": (yaml.parse_mapping, TOWER, "nested more than 32"),
    "yaml cycle": (yaml.parse_mapping, "a: &a [*a]", "inside its own anchor"),
    "yaml escape": (yaml.parse_mapping, 'a: "\\Uffffffff"', "not valid YAML"),
    "yaml latin-1": (yaml.parse_mapping, "a: b\n# caf\udce9\n", ":2: .*not UTF-8"),
    "yaml no-break space": (yaml.parse_mapping, "a: b\nc:\u00a0d\ne: f\n", ":2: .*no-break space"),
    "yaml tab as indent": (yaml.parse_mapping, "a:\tb\nc:\n\t- d\n", ":3: not valid YAML"),
    "yaml version": (yaml.parse_mapping, "%YAML 1.9\n---\na: b", "not valid YAML"),
    "template size": (template, "#" * 300_000, "larger than 256 KiB"),
    "template blocks": (template, "{{ if .A }}\n" * 1000, ":33: nested more than 32"),
    "template comments": (template, "{{/*" * 60_000, "never closed"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_file_beyond_a_limit_is_refused_quickly(case):
    parse, text, reason = REFUSALS[case]
    started = time.process_time()
    with pytest.raises(BadFileError, match=reason) as refusal:
        parse(text)
    assert time.process_time() - started < 5
    assert isinstance(refusal.value, LimitError) == ("gpunode's limit" in str(refusal.value))


def test_the_deepest_file_allowed_is_read():
    depth = limits.MAX_DEPTH
    assert toml.lookup(toml.parse(".".join("a" * depth) + " = 1  # " + "[." * 99), ("a",) * depth) == 1
    assert toml.lookup(yaml.parse_mapping("{a: " * depth + "1" + "}" * depth), ("a",) * depth) == "1"


@pytest.mark.parametrize("piece", ["\n", "=", "{{ range .A", "{{ .A }}", "[a]\nBinaryName"])
def test_the_largest_template_is_read_quickly(piece):
    text = BASE + "{{/**/}}#" + piece * (200_000 // len(piece)) + " }}"
    started = time.process_time()
    try:
        template(text).declared_twice(Facts(["nvidia"], has_default=True))
    except BadFileError as refusal:
        assert refusal.line
    assert time.process_time() - started < 10


def test_a_runtime_with_many_options_is_copied_quickly(tree):
    options = "".join(f"k{n} = {n}\n" for n in range(1000))
    tree.write(CONTAINERD_CONFIG, f"version = 2\n[{V2}.containerd.runtimes.runc.options]\n{options}")
    started = time.process_time()
    assert tree.after(tree.plan(), CONTAINERD_CONFIG).count("k999 = 999") == 2
    assert time.process_time() - started < 10


def test_a_change_never_takes_a_file_past_the_limit(tree):
    tree.write(CONTAINERD_CONFIG, "version = 2\n".ljust(limits.MAX_EDITED_BYTES - 9, "#") + "\n")
    assert "would make the file larger" in tree.finding("runtime-not-registered").blocked_reason


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: 1\na: 2\n", "2"),
        ("---\na: 2\n---\n", "2"),
        ("b: &b 2\na: *b\n", "2"),
        ('\ufeff{\n\t"a":\t2\n}', "2"),
        ("a:\t2\t# why\r\nb: 3\t\r\n", "2"),
        ("a: '1\t2'\n", "1\t2"),
        ("b: &b {k: 2}\nc: &c {k: 3}\na: {k: 1, <<: [*b, *c]}\n", {"k": "2"}),
        ("a: 2\nb: &b {a: 1}\n<<: *b\n", "2"),
        ("a: null\n", ""),
        ("a: 'null'\n", "null"),
    ],
)
def test_yaml_is_read_as_go_reads_it(text, value):
    assert yaml.parse_mapping(text)["a"] == value


@pytest.mark.parametrize(
    ("imports", "reason"),
    [(["a\0b"], "holds a NUL"), (["a" * 5000], "too long")],
)
def test_an_import_that_names_no_file_is_reported(tree, imports, reason):
    tree.write(CONTAINERD_CONFIG, f"imports = {toml.literal(imports)}\n")
    assert any(reason in finding.evidence for finding in tree.plan().findings)


def test_no_name_leads_above_the_root_or_to_endless_matches(tmp_path):
    for name in "abcdefghij":
        (tmp_path / name).symlink_to(".")
    assert os.path.samefile(Tree(str(tmp_path)).locate("/..", follow=False), tmp_path)
    with pytest.raises(OSError, match="more than 10000 names"):
        Tree(str(tmp_path)).glob("/*" * 12)


@examples
@given(hostile, st.sampled_from(["", "[t]\n", "t = {}\n", "t.k = 1\r\n"]))
def test_any_text_stays_one_toml_value(text, before):
    after = toml_edit.set_values(before, {("t", "k"): [text], ("t", text + "x"): text})
    assert toml.parse(after) == {"t": {"k": [text], text + "x": text}}
    assert "\\e" not in after.replace("\\\\", "")  # TOML 1.1 has it, and containerd 1.x does not.


@examples
@given(hostile)
def test_any_path_stays_data_in_a_template_and_is_read_back(text):
    handlers = {"nvidia": "/" + text}
    body = templates.render(
        "k3s-handlers.tmpl", handlers=handlers, runtimes=runtimes_key(2), guarded=True, systemd_cgroup="true"
    )
    assert body.count("{{") == 2
    assert template(blocks.put(BASE, body)).our_handlers == handlers


def test_half_an_action_is_not_copied_into_our_block():
    text = "SystemdCgroup = {{ if .SystemdCgroup }}true{{ else }}false{{ end }}\n"
    assert template(text).systemd_cgroup == "{{ .SystemdCgroup }}"


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"nvidia-container-cli.environment": ["NGC_API_KEY=hunter2"]}, "seems to hold a secret"),
        ({"nvidia-container-cli.environment": "TOKEN=hunter2"}, "should be a list"),
        ({"nvidia-container-runtime.mode": "https://u:hunter2@h"}, "seems to hold a secret"),
        ({"registry.password": "hunter2"}, "seems to hold a secret"),
        ({"registry.password": ["hunter2", 1]}, "should be a string"),
        ({"swarm-resource": "masked-0123abcd-0-secret"}, "seems to hold a secret"),
        ({"swarm-resource": "a\0"}, "NUL"),
        ({"swarm-resource": "caf\udce9"}, "not UTF-8"),
        ({'a"b.c': 1}, "not a dotted key"),
        ({"new-key": 2**63}, "64 bits"),
        ({".".join("a" * 40): 1}, "nested more than 32"),
    ],
)
def test_a_setting_that_is_secret_or_cannot_be_written_is_refused_unseen(config, reason):
    with pytest.raises(SettingsError, match=reason) as raised:
        settings_from({"gpu_toolkit_config": config})
    assert "hunter2" not in str(raised.value)


def test_a_hostile_setting_converges(tree):
    config = {"swarm-resource": 'a"\n[t]\r\n\\{{ x }}\x1b'}
    tree.write(TOOLKIT_CONFIG, "# mine\n").apply(toolkit_config=config)
    assert toml.parse(tree.read(TOOLKIT_CONFIG)) == config
    assert tree.plan(toolkit_config=config).is_empty


DOCUMENTS = {
    "deep": (b'{"a":' * 100_000, "nested more than 32"),
    "just too deep": (b'{"a":' * 33 + b"1" + b"}" * 33, "nested more than 32"),
    "wide": (b"[" + b"0," * 2_000_001, "more than 2000000 values"),
    "digits": (b'{"a":' + b"9" * 5000 + b"}", "64 bits"),
    "list": (b"[]", "not a JSON object"),
    "binary": (b'{"\xff": 1}', "can't decode"),
}


@pytest.mark.parametrize("case", DOCUMENTS)
def test_a_bad_snapshot_file_is_refused(tmp_path, case):
    content, reason = DOCUMENTS[case]
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(HostError, match=reason):
        offline.read_snapshot_file(tmp_path / "s.json")


def test_a_huge_snapshot_file_is_not_read_whole(tmp_path):
    with (tmp_path / "s.json").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(HostError, match="larger than 32 MiB"):
        offline.read_snapshot_file(tmp_path / "s.json")


def test_a_shared_snapshot_is_the_same_whatever_the_password(tree):
    def shared(password):
        snapshot = tree.write(CONTAINERD_CONFIG, f'password = "{password}"\n').plan().host.snapshot
        return dict(shareable(snapshot), stamps="the times of the writes")

    assert shared("one") == shared("another")


def test_each_host_gets_a_file_of_its_own_inside_the_directory(tree, tmp_path):
    hosts = [
        "gpu-1",
        "GPU-1",
        "@local",
        "local",
        "../up",
        "..",
        "a/b",
        "a_b",
        "-rf",
        "é",
        "\udce9\0",
        "x" * 999,
    ]
    files, snapshot = SnapshotFiles(tmp_path / "out"), tree.plan().host.snapshot
    paths = [files.save(host, snapshot).message for host in hosts]
    names = os.listdir(tmp_path / "out")
    assert sorted(paths) == sorted(str(tmp_path / "out" / name) for name in names)
    assert len({name.lower() for name in names}) == len(hosts)
    assert {"gpu-1.json", "local.json", "a_b.json"} < set(names)


def test_what_is_in_the_way_is_replaced_and_never_written_through(tree, tmp_path):
    (victim := tmp_path / "victim").write_text("mine")
    victim.chmod(0o666)
    (directory := tmp_path / "out").mkdir()
    (directory / "soft.json").symlink_to(victim)
    (directory / "hard.json").hardlink_to(victim)
    (directory / "folder.json").mkdir()
    files, snapshot = SnapshotFiles(directory), tree.plan().host.snapshot
    statuses = [files.save(host, snapshot).status for host in ("folder", "soft", "hard")]
    assert (statuses, victim.read_text(), len(os.listdir(directory))) == (
        ["failed", "saved", "saved"],
        "mine",
        3,
    )
    for path in (directory / "soft.json", directory / "hard.json"):
        assert (path.lstat().st_mode, json.loads(path.read_text())["live"]) == (0o100600, False)


def test_only_visible_characters_reach_a_terminal():
    assert printable("a\x1b[2J\r\x7f\x9b\u202e\u2066\u200b\u2028\udce9\ud800") == (
        r"a\x1b[2J\r\x7f\x9b\u202e\u2066\u200b\u2028\xe9\ud800"
    )
    assert printable("café 日本\t\\\n") == "café 日本\t\\\n"
