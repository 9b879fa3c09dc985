"""What each command loads, which decides how soon it answers."""

import importlib.metadata
import importlib.util
import os

import pytest

from tests.support.nodes import run

SLOW = ("pyinfra", "gevent", "pydantic", "jinja2", "urllib3", "gpunode.rules", "gpunode.model")


def loading(*arguments):
    """The output, and the modules in the order in which their imports ended."""
    done = run("gpunode", *arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    modules = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines() if "import time:" in line]
    assert "click" in modules
    return done.stdout, modules


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["--help"], "Undo the latest run"),
        (["--version"], f"gpunode {importlib.metadata.version('gpunode')}\n"),
    ],
)
def test_help_and_version_load_nothing_slow(arguments, printed):
    output, modules = loading(*arguments)
    assert printed in output
    assert [name for name in modules if name.startswith(SLOW)] == []


def test_plan_loads_no_other_command_and_patches_gevent_in_before_its_connections():
    output, modules = loading("plan", "inventories/cluster.py", "--limit", "nobody", "--json")
    assert "no host matches" in output
    unused = (
        "gpunode.kube.connection",
        "gpunode.cli.explain",
        "pyinfra.operations",
        "gpunode.cli.cluster",
        "gpunode.report.render.html",
    )
    assert all(map(importlib.util.find_spec, (*unused, *SLOW)))  # Or a rename would empty these checks.
    assert [name for name in modules if name.startswith(unused)] == []
    before = modules[: modules.index("gevent.monkey")]
    assert [name for name in before if name.startswith(("pyinfra", "paramiko", "urllib3"))] == []
