"""CRI-O's files as people keep them, through plan, apply, a second run and revert."""

import pytest

from gpunode.onhost.journal import swap
from tests.support import real_files
from tests.support.hosts import RUNTIME
from tests.support.software import crio
from tests.support.software.crio import CONFIG, CONMON, DIRECTORY, OURS, PACKAGED, handler

REAL_FILES = real_files.DIRECTORY / "crio"
THEIRS = f"{DIRECTORY}/50-nvidia.conf"
BROKEN = "# Größe\n" + handler("/gone", lines="")


def round_trip(tree, path, **settings):
    """Apply, plan again and revert. Return the file as the apply left it."""
    before = tree.contents()
    assert tree.apply(**settings).status == "changed"
    after = tree.read(path)
    assert tree.plan(**settings).is_empty
    tree.revert()
    assert tree.contents() == before
    return after


@pytest.mark.parametrize(
    "text",
    [
        BROKEN.replace("\n", "\r\n"),
        "\ufeff" + BROKEN,
        BROKEN.rstrip(),
        BROKEN.replace('"', "'").replace(" = ", "\t=\t"),
        '# Größe\n[crio.runtime]\nruntimes = { nvidia = { runtime_path = "/gone" } }\n',
        '# Größe\ncrio.runtime.runtimes.nvidia.runtime_path = "/gone"\n',
        BROKEN + '[crio.image]\n[crio.runtime]\n#default_runtime = "nvidia"\n',
    ],
)
def test_a_handler_is_fixed_however_it_is_written(tree, text):
    tree.program(RUNTIME).write(f"{DIRECTORY}/10-crio.conf", PACKAGED).write(THEIRS, text)
    after = round_trip(tree, THEIRS)
    assert crio.runtime_table(after)["runtimes"] == {
        "nvidia": {"runtime_path": RUNTIME, "monitor_path": CONMON}
    }
    assert after.splitlines(keepends=True)[0] == text.splitlines(keepends=True)[0]


@pytest.mark.parametrize("path", [CONFIG, THEIRS, OURS])
def test_an_empty_file_is_enough_to_find_it(tree, path):
    table = crio.runtime_table(round_trip(tree.program(RUNTIME).write(path, ""), OURS, default_runtime=True))
    assert (table["default_runtime"], table["runtimes"]["nvidia"]["runtime_path"]) == ("nvidia", RUNTIME)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"[crio]\n# caf\xe9\n", ":2: CRI-O rejects a byte that is not UTF-8"),
        ('[crio.runtime]\nno_pivot = "true"\n', "crio.runtime.no_pivot should be true or false"),
        (handler(lines='monitor_env = "PATH=/bin"\n'), "monitor_env should be a list of strings"),
        ('[crio.runtime.runtimes]\nnvidia = "x"\n', "runtimes.nvidia should be a table"),
        ("[crio.runtime]\nruntimes = 1\n", "runtimes should be a table"),
        ("Notes on this directory\n", ":1: not valid TOML"),
    ],
)
def test_a_file_that_crio_rejects_is_named_and_nothing_rests_on_it(tree, text, words):
    tree.write(f"{DIRECTORY}/README", text)
    evidence = tree.finding("config-file-invalid").evidence
    assert evidence.startswith(f"{DIRECTORY}/README")
    assert words in evidence
    assert not any(path.startswith("/etc/crio") for path in tree.plan().files)


@pytest.mark.parametrize("target", ["/gone", "/etc"])
def test_so_is_a_link_to_no_file(tree, target):
    tree.write(THEIRS, "").path(f"{DIRECTORY}/link").symlink_to(target)
    assert "leads to no file" in tree.finding("config-file-invalid").evidence


def test_no_scratch_file_is_ever_where_crio_would_load_it(tree, monkeypatch):
    nested = f"{DIRECTORY}/site/gpu.conf"
    tree.program(RUNTIME).write(nested, BROKEN)
    seen, commit = set(), swap.Swap.commit

    def watched(self):
        seen.update(path.name for path in tree.path(DIRECTORY).rglob("*"))
        commit(self)

    monkeypatch.setattr(swap.Swap, "commit", watched)
    round_trip(tree, nested, default_runtime=True)
    assert seen == {"site", "gpu.conf", "99-gpunode.conf"}


@pytest.mark.real_files
def test_every_real_file_gets_the_monitor_of_the_packages(tree):
    files = sorted(REAL_FILES.iterdir())
    assert files
    for file in files:
        tree.write(f"{DIRECTORY}/10-crio.conf", PACKAGED).write(THEIRS, file.read_bytes())
        after = round_trip(tree, THEIRS)
        entry = crio.runtime_table(after)["runtimes"]["nvidia"]
        assert (entry["runtime_path"], entry["monitor_path"]) == (RUNTIME, CONMON)
        assert set(file.read_text().splitlines()) <= set(after.splitlines())
