"""The Tab key in a real bash."""

import os

import pexpect
import pytest

from tests.support.nodes import BIN, run

PROMPT = "ready> "


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    """Types a line and a Tab, and returns the line as it then stands."""
    directory = tmp_path_factory.mktemp("completion")
    (directory / "image").mkdir()
    (directory / "imagine.py").touch()
    (directory / "inventory.py").write_text("open('loaded', 'w')")
    environment = {"PATH": f"{BIN}:{os.environ['PATH']}", "PS1": PROMPT, "TERM": "dumb", "HISTFILE": ""}
    environment = {**os.environ, **environment, "INPUTRC": os.devnull}
    bash = pexpect.spawn("bash --norc", cwd=directory, env=environment, encoding="utf-8", timeout=60)
    bash.sendline('eval "$(_GPUNODE_COMPLETE=bash_source gpunode)"')
    bash.sendline("""bind -x '"\\C-t": printf "<%s>\\n" "$READLINE_LINE"; READLINE_LINE='; echo set $?""")
    bash.expect("set 0")

    def press(line):
        bash.send(f"gpunode {line}\t\x14")
        bash.expect(r"<gpunode (.*)>\r\n")
        return bash.match[1]

    yield press
    bash.close(force=True)
    assert sorted(path.name for path in directory.iterdir()) == ["image", "imagine.py", "inventory.py"]


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("doc", "tor "),
        ("cluster sm", "oke "),
        ("plan inventory.py --li", "mit "),
        ("plan --data gpu_count=8 inv", "entory.py "),
        ("plan --root ima", "ge/"),
        ("doctor --snapshot image imagi", "ne.py "),
        ("explain cdi-spec-st", "ale "),
        ("apply inventory.py --data gpu_count=8 --data gpu_wave_s", "ize"),
        ("cluster values --chart gpu", "-operator "),
        ("plan inventory.py --user im", ""),
    ],
)
def test_tab(tab, typed, added):
    assert tab(typed) == typed + added


@pytest.mark.parametrize(
    ("shell", "status", "text"), [("zsh", 0, "#compdef"), ("csh", 1, "takes bash_source")]
)
def test_the_script_of_another_shell(shell, status, text):
    done = run("gpunode", env={**os.environ, "_GPUNODE_COMPLETE": f"{shell}_source"})
    assert done.returncode == status and text in done.stdout + done.stderr
