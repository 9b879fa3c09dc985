"""A version that differs from its setting, in each form of report."""

import json

import pytest

from gpunode.cli.snapshot_files import SnapshotFiles
from gpunode.fleet.planners import for_repair
from tests.support.hosts import CONTAINERD_CONFIG
from tests.support.project import PROJECT
from tests.support.reports import command_line, shown
from tests.support.software.toolkit import released
from tests.support.watching import healthy, watch_on

DRIVER, TOOLKIT = "driver-version-differs", "toolkit-version-differs"
WANTS_580 = ("--data", "gpu_driver_version=580")


@pytest.fixture
def gpunode(capsys, monkeypatch):
    return command_line(capsys, monkeypatch)


@pytest.fixture
def on_550(host):
    return released(healthy(host), "1.20.0").write("/var/lib/dpkg/info/dpkg.list", "")


@pytest.fixture
def snapshot(on_550, tmp_path):
    files = SnapshotFiles(tmp_path / "saved")
    files.save("gpu", on_550.session("gpu").examine().host.snapshot.model_copy(update={"host": "gpu"}))
    return ("--snapshot", files.directory)


def test_a_plan_is_pending_and_says_what_ends_the_drift(gpunode, snapshot):
    assert gpunode("plan", *snapshot, "--data", "gpu_driver_version=550")[0] == 0
    code, out, _ = gpunode("plan", *snapshot, *WANTS_580)
    assert code == 2 and out.startswith("1 host: 1 with drift.")
    assert "run `gpunode bootstrap --data gpu_allow=disrupt,reboot`" in out
    assert "Plan: change nothing. Drift remains on gpu." in out


def test_the_json_and_the_metrics_have_both_versions(gpunode, snapshot, tmp_path):
    _, out, _ = gpunode("plan", *snapshot, *WANTS_580, "--json", "--prometheus", tmp_path / "metrics")
    (report,) = json.loads(out)["hosts"]
    drift = {"setting": "gpu_driver_version", "wanted": "580", "found": "550.1"}
    assert (report["status"], [finding["drift"] for finding in report["findings"]]) == ("pending", [drift])
    lines = (tmp_path / "metrics").read_text().splitlines()
    labels = ",".join(f'{name}="{value}"' for name, value in drift.items())
    assert f'gpunode_drift{{command="plan",host="gpu",{labels}}} 1' in lines
    assert 'gpunode_host_status{command="plan",host="gpu",status="pending"} 1' in lines


def test_doctor_names_it_as_a_warning(gpunode, snapshot):
    code, out, _ = gpunode("doctor", *snapshot, *WANTS_580)
    assert code == 0 and "warning: gpu_driver_version is 580, but the host runs driver 550.1." in out


def test_a_skipped_rule_leaves_nothing_pending(gpunode, snapshot):
    assert gpunode("plan", *snapshot, *WANTS_580, "--data", f"gpu_skip={DRIVER}")[0] == 0


def test_a_snapshot_from_before_the_rule_shows_drift(gpunode):
    stored = PROJECT / "tests/core/stored/h100/containerd.json"
    _, out, _ = gpunode("plan", "--snapshot", stored, "--data", "gpu_driver_version=595")
    assert "gpu_driver_version is 595, but the host runs driver 580.178.04." in out


def test_an_apply_of_something_else_succeeds_and_says_what_remains(gpunode, tree):
    released(tree, "1.19.1").write(CONTAINERD_CONFIG, "version = 2\n")
    arguments = ("--root", tree.root, "--data", "gpu_toolkit_version=1.20.0")
    code, out, _ = gpunode("apply", "-y", *arguments)
    assert code == 0 and "fixed: runtime-not-registered" in out and "Drift remains on" in out.splitlines()[-1]
    assert (gpunode("apply", "-y", *arguments)[0], gpunode("plan", *arguments)[0]) == (0, 2)


def test_the_command_names_the_hosts_and_each_setting_once(on_550):
    source = ("site.py", *WANTS_580, "--data", "gpu_allow=disrupt,reboot")
    said = shown(on_550.report(driver_version=580, allow="disrupt,reboot"), source=source)
    assert f"`gpunode bootstrap {' '.join(source)}`" in said


def test_drift_alone_is_no_work_and_fails_no_pyinfra_run(on_550):
    job = for_repair(on_550.session(driver_version=580, toolkit_version="1.21.0"))
    assert {finding.rule for finding in job.report.drifted} == {DRIVER, TOOLKIT}
    assert not (job.has_work or job.report.falls_short) and "1 with drift" in shown(job.report)
    assert on_550.requests == 1


@pytest.mark.parametrize(
    ("wanted", "data"), [("580", "gpu_driver_version=580"), ("580.10", """'gpu_driver_version="580.10"'""")]
)
def test_a_watch_tells_of_it_and_leaves_the_node_healthy(on_550, wanted, data):
    watch = watch_on(on_550, driver_version=wanted)
    watch.turn()
    assert watch.printer == ["diagnosis: healthy"] and f'wanted="{wanted}",found="550.1"}} 1' in watch.metrics
    verdict = watch._verdict
    ((rule, event),) = verdict.changes_since({})
    assert (verdict.is_faulty, rule) == ("False", DRIVER)
    assert f"`gpunode bootstrap --data {data} --data gpu_allow=disrupt,reboot`" in event.message
