"""Nodes for the lab tests. Those skip, with the reason, where the lab cannot run; in CI a skip fails."""

import os
import shutil
import uuid
from contextlib import ExitStack

import pytest

import lab
from tests.support import real_files, rule_proof, warm

pytest.register_assert_rewrite(
    *(f"tests.support.{name}" for name in ("software.cdi_rules", "faults", "near_misses", "proofs"))
)

collect_ignore = ["kernel", "slow"]  # Unless they are named. A skip would fail CI.


@pytest.fixture(autouse=True)
def no_cluster_of_the_developers(monkeypatch):
    """`cluster check` asks each cluster that this machine's tools would reach."""
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    for name in ("KUBERNETES_SERVICE_HOST", "HELM_KUBECONTEXT", "HELM_KUBEAPISERVER", "SUDO_USER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def boot():
    """A node boots in about a second, so each test has its own."""
    with ExitStack() as nodes:

        def up(scenario, **options):
            node = lab.Node.up(f"t-{uuid.uuid4().hex[:8]}", scenario, **options)
            nodes.callback(node.down)
            return node

        yield up


def pytest_addoption(parser):
    parser.addoption(
        "--every-step", action="store_true", help="in tests/faults, inject at every step, not at a sample"
    )
    parser.addoption("--no-extended", action="store_true", help="leave out the tests marked `extended`")
    parser.addoption(
        "--prove",
        action="append",
        default=[],
        metavar="RULE",
        help="fail unless the selected tests fire this rule and show its fix; the whole suite proves all",
    )


def pytest_configure(config):
    rule_proof.install(config)
    config.add_cleanup(warm.stop)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--no-extended"):
        _leave_out("extended", config, items)
    if not real_files.DIRECTORY.is_dir():
        _leave_out("real_files", config, items)
    # A bootstrap takes minutes, and would keep one worker busy after the others have finished.
    items.sort(key=lambda item: "nodes/bootstrap/" not in item.nodeid)


def _leave_out(marker, config, items):
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
    items[:] = [item for item in items if not item.get_closest_marker(marker)]


def pytest_report_header():
    if not real_files.DIRECTORY.is_dir():
        return f"{os.path.relpath(real_files.DIRECTORY)} is absent, so the tests on its files are left out"
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("lab") and (reason := lab.unavailable_reason()):
        pytest.skip(f"needs the lab: {reason}")
    if item.get_closest_marker("conda") and not shutil.which("micromamba"):
        pytest.skip("needs micromamba on PATH, to get a program from conda-forge")


def _forbid_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may skip in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skips_in_ci((yield))
