"""A bootstrap from end to end: real apt, real reboots, and the lab's stand-in packages."""

import contextlib
import json
import signal
import subprocess

import pytest

import lab
from gpunode.transport import payload
from lab.packages import catalogue, signing
from tests.support.kube.cluster import DRAIN_RULES, cordon_state, undisturbed_pods
from tests.support.nodes import BIN, VERIFIED, data_flags, eventually, rules
from tests.support.project import PROJECT

pytestmark = pytest.mark.lab

STAGES = ["preflight", "driver", "reboot", "toolkit", "runtime", "gpu_node"]
DEPLOY = "deploys/bootstrap.py"
OLD, NEW = catalogue.DRIVER_VERSIONS
OLDER = {"driver_version": OLD}
HOLD_DPKG_LOCK = """
import fcntl, os, time
file = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(file, fcntl.LOCK_EX)
open("/run/busy", "w")
while os.path.exists("/run/busy"): time.sleep(0.1)
"""
# dpkg calls it before it configures, so the packages stay unpacked for as long as /run/pause is there.
PAUSE = """#!/bin/sh
[ "$DPKG_HOOK_ACTION" = configure ] && [ -e /run/pause ] || exit 0
touch /run/paused
while [ -e /run/pause ]; do sleep 0.1; done
rm /run/paused
"""


def statuses(report):
    return {stage["name"]: stage["status"] for stage in report["stages"]}


def disk(bench):
    return bench.sh(
        "find /etc /usr /boot /var/lib /var/cache -xdev -printf '%p %s %C@\\n' | sort | sha256sum"
    )


def exists(bench, path):
    return bench.node.exec("test", "-e", path).returncode == 0


@contextlib.contextmanager
def running(bench, *flags, **settings):
    command = [BIN / "gpunode", "bootstrap", bench.node.inventory, "-y", "--json", *flags]
    command += data_flags(settings)
    with subprocess.Popen(
        command, cwd=PROJECT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as one:
        try:
            yield one
        finally:
            one.kill()


def says(controller, words):
    return any(words in line for line in controller.stderr)


def is_taken(bench):
    """To a plan, and to a transaction that was planned before."""
    said = bench.node.exec(
        "sh", "-c", payload.command(), input=payload.stdin({"plan": {"revision": 0}})
    ).stdout
    return '"outcome": "busy"' in said and "apply-interrupted" in rules(bench.gpunode("plan")[1])


def a_dry_run_and_a_refusal_write_nothing(bench):
    before = disk(bench)
    dry = bench.deploy("--dry", file=DEPLOY)
    assert dry.returncode == 0 and "install python3" in dry.stderr and "only after Python" in dry.stderr
    bench.sh("sed s/^ID=.*/ID=arch/ /etc/os-release >/run/os; mount --bind /run/os /etc/os-release")
    code, report = bench.gpunode("bootstrap", "-y")
    assert (
        code == 2 and "cannot install a driver on arch 12" in report["stages"][0]["blockers"][0]["evidence"]
    )
    bench.sh("umount /etc/os-release")
    assert (disk(bench), bench.node.downloads()) == (before, [])


def a_wrong_key_and_a_closed_mirror_leave_nothing(bench):
    stranger = signing.key("stranger").fingerprint
    code, report = bench.gpunode("bootstrap", "-y", driver_repo_fingerprint=stranger)
    assert (code, statuses(report)["preflight"]) == (1, "changed") and "is trusted" in report["message"], (
        report
    )
    closed = {"driver_repo": "http://me:hunter2@127.0.0.1:1", "driver_repo_key": str(signing.key().public)}
    code, report = bench.gpunode("bootstrap", "-y", **closed)
    assert code == 1 and "Connection refused" in report["message"] and "hunter2" not in str(report), report
    assert bench.sh("find /etc/apt -name '*gpunode*'") == ""


def it_waits_for_locks_and_loses_its_controller_and_its_power(bench):
    bench.write("/run/hold.py", HOLD_DPKG_LOCK)
    bench.sh("systemd-run --quiet python3 /run/hold.py; until [ -e /run/busy ]; do sleep 0.1; done")
    code, report = bench.gpunode("bootstrap", "-y", package_lock_timeout=1, **OLDER)
    assert (code, report["outcome"]) == (1, "refused") and "lock-frontend" in report["message"], report

    bench.write("/usr/local/bin/pause", PAUSE)
    bench.write("/etc/dpkg/dpkg.cfg.d/pause", "pre-invoke=sh /usr/local/bin/pause\n")
    with running(bench, **OLDER) as first:
        assert says(first, "for the package lock")
        code, report = bench.gpunode("bootstrap", "-y", **OLDER)
        assert (code, report["outcome"]) == (1, "refused") and "another gpunode run" in report["message"]
        assert is_taken(bench)
        bench.sh("touch /run/pause; rm /run/busy")
        assert says(first, "driver: install") and eventually(lambda: exists(bench, "/run/paused"))
    assert is_taken(bench), "its step still runs"
    with running(bench, **OLDER) as second:
        assert says(second, "a step of an interrupted run"), "apt died with its controller"
        bench.node.cut_power()
    assert "nvidia" in bench.node.exec("dpkg", "--audit").stdout


def it_resumes_and_stops_for_the_reboot(bench):
    node, last_boot = bench.node, bench.node.boot_id
    code, report = bench.gpunode("bootstrap", "-y", allow=[], **OLDER)
    assert (code, report["status"], list(statuses(report))) == (2, "pending", STAGES), report
    assert [statuses(report)[name] for name in STAGES[1:4]] == ["changed", "withheld", "pending"]
    assert "gpu_allow=reboot" in report["message"] and node.boot_id == last_boot
    assert bench.sh("dpkg --audit") == ""

    before = disk(bench), node.downloads()
    code, report = bench.gpunode("bootstrap", "--dry", **OLDER)
    assert (code, statuses(report)["reboot"]) == (2, "pending")
    assert any("+deb " in step["diff"] for step in report["stages"][3]["steps"]), report
    assert (disk(bench), node.downloads()) == before


def it_keeps_the_host_across_its_reboot_unless_it_dies(bench):
    """The first run's reboot does nothing, so that the test can freeze that run before the new boot."""
    bench.write("/usr/local/sbin/reboot", "#!/bin/sh\nrm $0; touch /run/asked\n")
    bench.sh("chmod +x /usr/local/sbin/reboot")
    login = ("--user", lab.PASSWORD_USER, "--data", f"_sudo_password={lab.SUDO_PASSWORD}")
    with running(bench, *login, **OLDER) as first:
        assert says(first, "reboot: reboot") and eventually(lambda: exists(bench, "/run/asked"))
        first.send_signal(signal.SIGSTOP)
        bench.node.reboot()
        assert is_taken(bench)
        code, report = bench.gpunode("bootstrap", "-y", **OLDER)
        assert (code, report["outcome"]) == (1, "refused") and "has rebooted this host" in report["message"]
    done = bench.deploy("-y", "-v", file=DEPLOY, **OLDER)
    assert done.returncode == 0 and f"NVML on the host: passed (driver {OLD}" in done.stderr, done.stderr
    assert VERIFIED in done.stderr and done.stderr.count("cuda: passed") == 2
    assert bench.lists_gpus() and not exists(bench, "/var/lib/gpunode/rebooting")


def a_second_run_is_one_command(bench):
    node = bench.node
    before = bench.state(), node.downloads(), node.boot_id
    again = bench.deploy("-y", "--json", "-vv", file=DEPLOY, **OLDER)
    totals = json.loads(again.stdout)["results"]["totals"]
    assert (again.returncode, totals["success"], again.stderr.count(">>> ")) == (0, 0, 1), again.stderr
    assert (bench.state(), node.downloads(), node.boot_id) == before


def higher_versions_upgrade_a_drained_node(bench, api_server):
    node = bench.node
    api_server.add_node("gpu-1", node.system_uuid)
    api_server.add_pod("web", "gpu-1")
    pod, last_boot = node.start_pod("sleep", "600"), node.boot_id
    kubeconfig = str(api_server.limited_kubeconfig(DRAIN_RULES))
    new = {"driver_version": NEW, "toolkit_version": catalogue.TOOLKIT_VERSIONS[-1], "kubeconfig": kubeconfig}
    code, report = bench.gpunode("bootstrap", "-y", **new)
    assert code == 2 and "gpu_allow=reboot,disrupt." in report["message"], report
    assert bench.is_running(pod) and OLD in bench.sh("dpkg-query -W nvidia-driver-cuda")
    with running(bench, allow="disrupt,reboot", **new) as upgrade:
        for step in ("driver: install", "reboot: reboot", "toolkit: install"):
            assert says(upgrade, step), upgrade.stdout.read()
            assert (cordon_state(api_server, "gpu-1"), undisturbed_pods(api_server, "gpu-1")) == (
                (True, True),
                [],
            )
        (report,) = json.loads(upgrade.communicate()[0])["hosts"]
    assert upgrade.returncode == 0 and report["verification"][0]["driver_version"] == NEW, report
    assert cordon_state(api_server, "gpu-1") == (False, False) and node.boot_id != last_boot
    assert bench.lists_gpus() and "nvidia-container-toolkit-base" in bench.sh("apt-mark showhold")


@pytest.mark.conda
def test_from_no_python_to_an_upgraded_node_whose_pod_lists_its_gpus(boot, api_server):
    """One node's life, since each part would otherwise pay for those before it."""
    bench = boot("bare-no-python")
    a_dry_run_and_a_refusal_write_nothing(bench)
    a_wrong_key_and_a_closed_mirror_leave_nothing(bench)
    it_waits_for_locks_and_loses_its_controller_and_its_power(bench)
    it_resumes_and_stops_for_the_reboot(bench)
    it_keeps_the_host_across_its_reboot_unless_it_dies(bench)
    a_second_run_is_one_command(bench)
    higher_versions_upgrade_a_drained_node(bench, api_server)
