"""Molecule's scenario, the demo, and the manual's deploy."""

import os
import subprocess

import pytest

from tests.support.docs import examples, first_missing_part
from tests.support.nodes import BIN, VERIFIED, run
from tests.support.project import PROJECT

pytestmark = pytest.mark.lab


@pytest.mark.extended
def test_the_molecule_scenario():
    done = run("molecule", "test", env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "NO_COLOR": "1"})
    output = done.stdout + done.stderr
    assert done.returncode == 0, output
    assert "idempotence: Executed: Successful" in output and "3 passed" in output


def test_the_demo_prints_what_the_readme_shows():
    both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([BIN / "python", "-m", "lab.demo"], cwd=PROJECT, timeout=600, **both)
    assert done.returncode == 0, done.stdout
    assert done.stdout.index("no runtime for") < done.stdout.index("[runtime-not-registered]")
    (excerpt,) = examples("README.md", "text")
    assert first_missing_part(excerpt, done.stdout) is None


@pytest.mark.extended
def test_the_manuals_own_deploy_repairs_a_node(boot, tmp_path):
    bench = boot("containerd-1.7", gpus=8)
    (tmp_path / "own.py").write_text(*examples("docs/own-deploys.md", "python"))
    done = bench.deploy("-y", "--data", "_sudo=false", file=tmp_path / "own.py")
    assert done.returncode == 0, done.stderr
    assert VERIFIED in done.stderr and "NVML answers for 8 GPUs" in done.stderr
