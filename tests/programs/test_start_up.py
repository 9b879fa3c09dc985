"""What each command loads, which decides how soon it answers."""

import dataclasses
import importlib.metadata
import os
import subprocess
import sys

import pytest

from gpunode.rules.explain import index
from gpunode.rules.registry import all_rules
from gpunode.rules.rule import RuleText
from scripts import indexes
from tests.support.nodes import run

SLOW = ("pyinfra", "gevent", "pydantic", "jinja2", "kubernetes", "gpunode.rules", "gpunode.model")
COMPLETING = {"_GPUNODE_COMPLETE": "bash_complete", "COMP_CWORD": "5"}
OPENING_A_FLEET = """
from importlib import metadata
scans, usual = [], metadata.entry_points
metadata.entry_points = lambda **wanted: scans.append(wanted) or usual(**wanted)

import sys
from gpunode.fleet.open import fleet

with fleet(",".join(f"@ssh/gpu-{number}" for number in range(20)), (), {}) as hosts:
    print(len(hosts.names), len(scans), *sys.modules)
"""


def loading(*arguments, **environment):
    """The output, and the modules in the order in which their imports ended."""
    done = run("gpunode", *arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1", **environment})
    modules = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines() if "import time:" in line]
    assert "click" in modules
    return done.stdout, modules


@pytest.mark.parametrize(
    ("arguments", "environment", "printed"),
    [
        (["--help"], {}, "Undo the latest run"),
        (["--version"], {}, f"gpunode {importlib.metadata.version('gpunode')}\n"),
        (["explain", "NVML: Unknown Error"], {}, "gpu-lost-on-cgroup-update"),
        (["explain", "cdi-spec-stale", "--json"], {}, '"rule": "cdi-spec-stale"'),
        ([], {**COMPLETING, "COMP_WORDS": "gpunode cluster check @local --data gpu_cou"}, "gpu_count="),
    ],
)
def test_what_needs_no_host_loads_nothing_slow(arguments, environment, printed):
    output, modules = loading(*arguments, **environment)
    assert printed in output
    assert [name for name in modules if name.startswith(SLOW)] == []


def test_plan_loads_no_other_command_and_patches_gevent_in_before_its_connections():
    output, modules = loading("plan", "inventories/cluster.py", "--limit", "nobody", "--json")
    assert "no host matches" in output
    unused = (
        "kubernetes",
        "gpunode.cli.explain",
        "gpunode.rules.cluster.gpu_not_advertised",
        "gpunode.cli.cluster",
        "gpunode.report.render.html",
    )
    assert [name for name in modules if name.startswith(unused)] == []
    before = modules[: modules.index("gevent.monkey")]
    assert [name for name in before if name.startswith(("pyinfra", "paramiko", "urllib3"))] == []


def test_a_fleet_loads_no_installer_or_cluster_client_and_seldom_scans_the_packages(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", OPENING_A_FLEET], cwd=tmp_path, capture_output=True, text=True
    )
    hosts, scans, *modules = done.stdout.split()
    assert (hosts, done.stderr) == ("20", "") and int(scans) < 5
    assert not {"kubernetes", "invoke", "pyinfra.operations", "gpunode.fleet.install.executor"} & set(modules)


def test_the_indexes_are_up_to_date():
    stale = [path.name for path, text in indexes.contents().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_explain_reads_the_texts_of_the_rules_in_their_order():
    def texts(rules):
        return [
            [getattr(rule, field.name) for field in dataclasses.fields(RuleText)] for rule in rules.values()
        ]

    assert texts(index.rules()) == texts(all_rules())
