"""A running containerd's version line says all that the rules read in `containerd --version`."""

import os

import pytest

from gpunode.onhost.engines import apis, cri


@pytest.mark.parametrize(
    ("mode", "revision", "line"),
    [(0o755, b"2.1.4~ds2-1", "containerd 2.1.4 2.1.4~ds2-1"), (0o755, None, ""), (0o644, b"abc", "")],
)
def test_it_is_whole_or_left_to_the_program(tmp_path, monkeypatch, mode, revision, line):
    program = tmp_path / "containerd"
    program.touch(mode)
    monkeypatch.setattr(os.path, "samefile", lambda _, running: running == "/proc/7/exe")
    monkeypatch.setattr(cri, "_lookup", lambda *call: {(1,): b"2.1.4", (2,): revision}[call[3]])
    assert apis.version_line(str(program), {"/socket": {"pid": 7}}) == line
    assert apis.version_line(str(program), {"/socket": {"pid": 8}}) == ""
