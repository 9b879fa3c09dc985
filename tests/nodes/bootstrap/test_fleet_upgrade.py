"""A driver upgrade across three nodes, in waves, with real apt and reboots. The second node's build fails."""

import json

import pytest

from lab.packages import catalogue
from tests.support.nodes import data_flags, rules, run, write_inventory

pytestmark = [pytest.mark.lab, pytest.mark.extended]

OLD, NEW = catalogue.DRIVER_VERSIONS
UPGRADE = {"driver_version": 580, "allow": "reboot,disrupt"}
BREAK_BUILDS = """
sed -i '2i [ ! -e /etc/no-build ] || [ $1 != autoinstall ] || exit 10' $(command -v dkms)
touch /etc/no-build
"""


def gpunode(benches, inventory, *arguments, **settings):
    """The exit code, and the reports in the order of `benches`."""
    done = run("gpunode", *arguments, inventory, "--json", *data_flags(settings))
    reports = {report["name"]: report for report in json.loads(done.stdout)["hosts"]}
    return done.returncode, [reports[bench.node.name] for bench in benches]


def statuses(reports):
    return [report["status"] for report in reports]


def drift(reports):
    return [[one["drift"]["found"] for one in report["findings"] if one["drift"]] for report in reports]


def test_a_failed_upgrade_costs_one_host_and_a_later_run_finishes(boot, tmp_path):
    benches = first, failing, last = [boot("bare") for _ in range(3)]
    hosts = {bench.node.name: dict(bench.node.host_data) for bench in benches}
    inventory = write_inventory(tmp_path / "inventory.py", hosts)
    code, reports = gpunode(benches, inventory, "bootstrap", "-y", driver_version=570, wave_size=3)
    assert code == 0, reports
    pods = [(bench, bench.node.start_pod("sleep", "3000"), bench.node.boot_id) for bench in (failing, last)]
    code, reports = gpunode(benches, inventory, "plan", **UPGRADE)
    assert (code, statuses(reports), drift(reports)) == (2, ["pending"] * 3, [[OLD]] * 3)

    failing.sh(BREAK_BUILDS)
    code, reports = gpunode(benches, inventory, "bootstrap", "-y", **UPGRADE)
    assert (code, statuses(reports)) == (1, ["changed", "failed", "not-attempted"]), reports
    assert reports[0]["verification"][0]["driver_version"] == NEW and first.lists_gpus()
    assert rules(reports[1]) == ["driver-library-mismatch"] and reports[1]["disruptions"] == []
    assert reports[2]["message"].endswith(f"failed in wave 2. This host still runs driver {OLD}.")
    code, planned = gpunode(benches, inventory, "plan", **UPGRADE)
    assert (code, statuses(planned)) == (2, ["healthy", "errors", "pending"])
    assert drift(reports) == drift(planned) == [[], [OLD], [OLD]]

    code, reports = gpunode(benches, inventory, "bootstrap", "-y", wave_size=3, **UPGRADE)
    assert (code, statuses(reports)) == (1, ["healthy", "failed", "not-attempted"]), reports
    assert all(bench.is_running(pod) and bench.node.boot_id == boot_id for bench, pod, boot_id in pods)
    assert OLD in last.sh("dpkg-query -W nvidia-driver-cuda") and last.lists_gpus()

    failing.sh("rm /etc/no-build")
    code, reports = gpunode(benches, inventory, "bootstrap", "-y", **UPGRADE)
    assert (code, statuses(reports)) == (0, ["healthy", "changed", "changed"]), reports
    assert failing.lists_gpus() and last.lists_gpus()
    code, reports = gpunode(benches, inventory, "plan", driver_version=NEW)
    assert (code, drift(reports)) == (0, [[], [], []])
