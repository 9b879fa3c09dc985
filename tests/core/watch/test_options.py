import pytest

from gpunode.errors import SettingsError
from gpunode.formats import templates
from gpunode.resources import SHIPPED
from gpunode.watch.host import OwnHost, read_settings
from tests.support.reports import command_line

TEXT = "gpu_count: 8\ngpu_containerd_config:\n  debug: {level: info}\n  oom_score: -999\n"
JSON = '{\n\t"gpu_count": 8,\n\t"gpu_containerd_config": {"debug": {"level": "info"}, "oom_score": -999}\n}'


def read(directory, *texts):
    files = [directory / f"{place}.yaml" for place in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text.encode("utf-8", "surrogateescape"))
    return read_settings(files)


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), JSON, "\ufeff" + JSON])
def test_a_file_of_settings_keeps_its_types_however_it_is_saved(tmp_path, text):
    settings = read(tmp_path, text)
    assert (settings.count, settings.containerd_config[("oom_score",)]) == (8, -999)


def test_a_template_that_is_added_while_the_watch_runs_is_used(tmp_path):
    (file := tmp_path / "settings.yaml").write_text(f"gpu_templates: {tmp_path}")
    host, seen = OwnHost("gpu", None, [file], False), []
    for name in ("crio-drop-in.conf.j2", "toolkit-config.toml.j2"):
        (tmp_path / name).write_text("# Mine.\n" + (SHIPPED / "templates" / name).read_text())
        seen.append("# Mine." in templates.render("toolkit-config.toml", host.settings().templates))
    assert seen == [False, True]


def test_a_later_file_wins_and_an_empty_one_is_fine(tmp_path):
    settings = read(tmp_path, TEXT, "# Nothing yet.\n", "gpu_count: 2")
    assert settings.count == 2 and settings.containerd_config


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("count: 8", "every setting begins with gpu_"),
        ("gpu_cuont: 8", "did you mean gpu_count"),
        ("gpu_count=8", "not a YAML mapping"),
        ("gpu_count: 8\ngpu_count: 9", "gpu_count twice"),
        ("gpu_k3s_token: 'hunter2", "0.yaml:1"),
        ("gpu_k3s_token: !x hunter2", "plain values"),
        ("gpu_count: 8\n---\ngpu_count: 9", "not one YAML document"),
        ("gpu_plan: plan.json", "gpu_plan cannot be used"),
        pytest.param("#" * 2_000_000, "1 MiB|1024 KiB", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause_and_none_of_its_values(tmp_path, text, cause):
    with pytest.raises(SettingsError, match=cause) as caught:
        read(tmp_path, text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--repair runtime-not-registred", "did you mean runtime-not-registered"),
        ("--repair all", "unknown rule all"),
        ("--repair gpu-hardware-fault", "has no fix"),
        ("--lift-taint a/b", "needs --node"),
        ("--node a --lift-taint a/b:NoSchedule", "no value or effect"),
        ("--node=", "takes a Kubernetes name"),
        ("--listen 9835", "ADDRESS:PORT"),
        ("--listen 127.0.0.1:99999", "ADDRESS:PORT"),
        ("--interval 0", "not in the range"),
        ("--prometheus /dev/null", "not a plain file"),
    ],
)
def test_a_bad_option_is_refused_before_the_first_check(capsys, monkeypatch, words, cause):
    monkeypatch.setattr("gevent.monkey.patch_all", lambda: pytest.fail("it began"))
    status, _, said = command_line(capsys, monkeypatch)("watch", *words.split())
    assert status == 1 and cause in said
