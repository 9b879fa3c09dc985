"""gpu_templates, `init --templates`, and the rule template-changed."""

import re

import pytest
from jinja2 import meta

from gpunode.errors import SettingsError
from gpunode.fleet.session import settings_from
from gpunode.formats import templates
from gpunode.formats.template_samples import SAMPLES
from gpunode.resources import SHIPPED
from tests.support.docs import text_of
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, RUNTIME, device_nodes
from tests.support.reports import command_line

UNIT, SEED = "gpunode-devices.service", "containerd-config.toml"


def ours(name):
    return (SHIPPED / f"templates/{name}.j2").read_text()


@pytest.fixture
def folder(tmp_path):
    def write(name, text, under="templates"):
        (tmp_path / under).mkdir(exist_ok=True)
        (tmp_path / under / f"{name}.j2").write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / under)

    return write


def test_the_samples_and_the_manual_list_every_template_and_variable():
    names = {path.stem for path in (SHIPPED / "templates").iterdir() if not path.name.startswith("report.")}
    rows = dict(re.findall(r"(?m)^\| `(\S+)\.j2` \|.*\|(.*)\|$", text_of("docs/own-settings.md")))
    assert names == set(SAMPLES) == set(rows)
    for name, sample in SAMPLES.items():
        assert meta.find_undeclared_variables(templates.environment(None).parse(ours(name))) <= {
            *sample.values
        }
        assert {*re.findall(r"`(\w+)`", rows[name])} == {*sample.values}, name


def test_init_copies_the_templates_out_and_overwrites_nothing(tmp_path, capsys, monkeypatch):
    gpunode, mine = command_line(capsys, monkeypatch), tmp_path / f"templates/{SEED}.j2"
    gpunode("init", tmp_path)
    assert "would write" in gpunode("init", tmp_path, "--templates", "--dry")[1] and not mine.parent.exists()
    assert gpunode("init", tmp_path, "--templates")[0] == 0
    assert settings_from({"gpu_templates": mine.parent}).templates == str(mine.parent)
    mine.write_text("mine")
    assert gpunode("init", tmp_path, "--templates")[0] == 0 and mine.read_text() == "mine"


def test_each_host_has_its_own_folder_and_a_mark_or_crlf_changes_nothing(host, folder):
    text = "# Site A.\n" + ours(SEED)
    from_windows = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    folders = folder(SEED, text, "a"), folder(SEED, from_windows, "b"), None
    host.containerd(None)
    clean, saved, plain = (host.plan(templates=one).files[CONTAINERD_CONFIG].after for one in folders)
    assert clean == saved == "# Site A.\n" + plain


def test_a_whole_file_follows_its_template(host, folder):
    host.containerd().driver["devices"] = device_nodes("absent")
    path, mine = f"/etc/systemd/system/{UNIT}", folder(UNIT, ours(UNIT) + "# Ask the platform team.\n")
    host.write_plan(templates=mine)
    host.driver["devices"] = device_nodes()
    assert "platform team" in host.read(path) and path not in host.plan(templates=mine).files
    folder(UNIT, ours(UNIT).replace("TimeoutSec=60", "TimeoutSec=90"))
    assert "TimeoutSec=90" in host.plan(templates=mine).files[path].after


@pytest.mark.parametrize(
    ("name", "addition"),
    [
        ("k3s-default-runtime.yaml", "node-label+: [gpu=yes]\n"),
        ("k3s-handlers.tmpl", "# Ask the platform team.\n"),
    ],
)
def test_a_changed_k3s_template_is_written_again_and_can_be_reverted(tree, folder, name, addition):
    tree.write(f"{K3S_DIRECTORY}/config.toml", "")
    is_default = name.endswith(".yaml")
    tree.program(RUNTIME if is_default else "/opt/bin/nvidia-container-runtime")
    tree.write(
        "/etc/systemd/system/k3s.service", "[Service]\nEnvironment=PATH=/opt/bin\nExecStart=/bin/k3s server\n"
    )
    settings = {"default_runtime": True} if is_default else {}
    tree.apply(**settings)
    before, settings["templates"] = tree.contents(), folder(name, ours(name) + addition)
    assert tree.finding("template-changed", **settings).edits
    tree.apply(**settings)
    assert any(addition.encode() in content for content in tree.files().values())
    assert tree.plan(**settings).is_empty
    tree.revert(**settings)
    assert tree.contents() == before


def test_the_persistence_unit_follows_its_template(host, folder):
    name = "gpunode-persistence.service"
    path = f"/etc/systemd/system/{name}"
    host.write(path, templates.render(name, nvidia_smi="/usr/bin/nvidia-smi", turns_off=True))
    assert path not in host.plan(templates=folder(name, ours(name))).files
    after = host.plan(templates=folder(name, ours(name) + "# Ours.\n")).files[path].after
    assert "ExecStop" in after and after.endswith("# Ours.\n")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("containerd-confg.toml", "", r"confg.toml.j2: .* did you mean containerd-config.toml.j2"),
        ("config.toml.tmpl", "", "go in gpu_containerd_config"),
        (SEED, "\n{% if %}", r"toml.j2:2: not valid Jinja2"),
        (SEED, "\n\n{% if false %}{{ binry }}{% endif %}", r"toml.j2:3: binry is not defined; .* binary"),
        ("driver-record", "\n{{ choice.relase }}", r"record.j2:2: .*relase"),
        (SEED, "\n{{ 1 / 0 }}", r"toml.j2:2: division by zero"),
        (SEED, '{% include "_none.j2" %}', r"toml.j2:1: '_none.j2' not found"),
        (SEED, b"\n# caf\xe9", r"toml.j2:2: the file is not UTF-8"),
        (SEED, "a".encode("utf-16"), "the file is UTF-16"),
        (SEED, "#" * 300_000, "larger than 256 KiB"),
        (SEED, "version = {{ version }}\n", "lacks `/usr/bin/nvidia-container-runtime`"),
        (SEED, ours(SEED) + "[broken\n", "line 12 of the template's output is not valid TOML"),
        ("k3s-base.tmpl", '{{ template "base" . }}\n', "inside {% raw %}"),
        ("k3s-base.tmpl", ours("k3s-base.tmpl") + "[debug]\nlevel = 'warn'\n", "in gpu_containerd_config"),
        ("k3s-handlers.tmpl", ours("k3s-handlers.tmpl") + "[debug]\n", "in gpu_containerd_config"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_template_is_named_before_any_host_is_read(folder, name, text, words):
    with pytest.raises(SettingsError, match=words):
        settings_from({"gpu_templates": folder(name, text)})


@pytest.mark.parametrize(("name", "words"), [("missing", "No such file"), ("", "holds no template")])
def test_a_wrong_folder_is_named(tmp_path, name, words):
    with pytest.raises(SettingsError, match=words):
        settings_from({"gpu_templates": tmp_path / name})
