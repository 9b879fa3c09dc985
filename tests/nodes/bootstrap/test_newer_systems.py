"""Bootstraps through apt 3: on Debian 13, and on Ubuntu 26.04's likeness with sudo-rs and Rust coreutils."""

import json

import pytest

import lab
from gpunode.plan.bootstrap import probe
from gpunode.transport import script
from lab.packages import signing, systems
from tests.support.nodes import VERIFIED, eventually, rules

pytestmark = [pytest.mark.lab, pytest.mark.extended]

DEPLOY = "deploys/bootstrap.py"
LOGIN = ("--user", lab.PASSWORD_USER, "--data", f"_sudo_password={lab.SUDO_PASSWORD}")
NODES = "find /dev -name 'nvidia*' -type c -o -lname '../nvidia*'"
LISTING = f"stat -Lc '%n %t:%T %a %u:%g' $({NODES}) | sort"


def bootstraps_once(bench, driver, *flags):
    node = bench.node
    done = bench.deploy("-y", *flags, file=DEPLOY)
    assert done.returncode == 0 and VERIFIED in done.stderr and f"(driver {driver})" in done.stderr, (
        done.stderr
    )
    assert bench.lists_gpus()
    before = bench.state(), node.downloads(), node.boot_id
    again = bench.deploy("-y", "--json", *flags, file=DEPLOY)
    assert (again.returncode, json.loads(again.stdout)["results"]["totals"]["success"]) == (0, 0), (
        again.stderr
    )
    assert (bench.state(), node.downloads(), node.boot_id) == before


def a_source_that_apt_refuses_is_taken_back(bench):
    stranger = signing.key("stranger")
    unsigned = {"driver_repo_key": str(stranger.public), "driver_repo_fingerprint": stranger.fingerprint}
    closed = {"driver_repo": "http://127.0.0.2:1", "driver_repo_key": str(signing.key().public)}
    for settings, cause in ((unsigned, "sqv"), (closed, "connect to 127.0.0.2:1")):
        code, report = bench.gpunode("bootstrap", "-y", **settings)
        assert code == 1 and cause in report["message"], report
        assert bench.sh("find /etc/apt -name '*gpunode*'") == ""


def test_debian_13_takes_its_own_folder_and_branch(boot):
    bench = boot("bare-debian13")
    a_source_that_apt_refuses_is_taken_back(bench)
    bootstraps_once(bench, systems.debian_13().drivers[-1])
    assert any(path.endswith("/8793F200.pub") and "/debian13/" in path for path in bench.node.downloads())
    assert bench.sh("apt-get -qq update 2>&1") == "", "sqv takes each key without a warning"


def the_probe_reads_a_host_with_no_python(bench):
    bench.sh("mv /usr/bin/python3 /root")
    found = probe.parse(bench.node.exec("sh", input=probe.SCRIPT).stdout)
    assert (found.system.distribution, found.system.version, found.has) == ("ubuntu", "26.04", {"systemd"})
    assert found.is_root and found.free_kib and list(found.gpus.values()) == ["nouveau"] * 2
    code, report = bench.gpunode("bootstrap", "--dry", *LOGIN)
    assert code == 2 and "install python3" in str(report["stages"][0]), report
    bench.sh("mv /root/python3 /usr/bin")


def the_device_script_makes_what_the_apply_made(bench):
    made = bench.sh(LISTING)
    bench.sh(f"rm $({NODES}); systemctl restart gpunode-devices")
    assert bench.sh(LISTING) == made and made.count("/dev/char/") == 6
    bench.node.reboot()
    assert bench.sh(LISTING) == made and eventually(bench.lists_gpus)


def a_revert_and_an_apply_undo_each_other(bench):
    assert bench.gpunode("revert", "-y", *LOGIN)[0] == 0 and not bench.lists_gpus()
    for command in ("doctor", "plan"):
        assert rules(bench.gpunode(command, *LOGIN)[1]) == ["runtime-not-registered"]
    for command in (("apply", "-y"), ("verify",)):
        code, report = bench.gpunode(*command, *LOGIN)
        assert code == 0, report
    assert bench.lists_gpus()


def another_branch_replaces_every_package(bench, driver):
    code, report = bench.gpunode("bootstrap", "-y", *LOGIN, driver_version="595", allow="disrupt,reboot")
    assert code == 0 and report["verification"][0]["driver_version"] == driver, report
    installed = bench.sh("dpkg-query -W -f '${Status} ${Package}\\n' '*nvidia*-server*' | grep ' installed '")
    assert all(line.startswith("hold") and "-595-" in line for line in installed.splitlines()), installed
    assert bench.lists_gpus()


def an_uninstall_leaves_only_packages(bench):
    code, report = bench.gpunode("uninstall", "-y", *LOGIN, allow="disrupt,reboot")
    assert code == 0, report
    assert bench.sh("apt-mark showhold; find /etc /var/lib -name '*gpunode*' ! -name gpunode-lab") == ""


def test_ubuntu_26_takes_canonicals_packages_and_every_command_works(boot):
    """One node's life, since each part would otherwise pay for the bootstrap."""
    bench, (default, newer) = boot("bare-ubuntu26"), systems.ubuntu_26().drivers
    the_probe_reads_a_host_with_no_python(bench)
    bootstraps_once(bench, default, *LOGIN)
    assert bench.host.package("zstd").is_installed, "its dkms needs it, and does not depend on it"
    the_device_script_makes_what_the_apply_made(bench)
    a_revert_and_an_apply_undo_each_other(bench)
    another_branch_replaces_every_package(bench, newer)
    an_uninstall_leaves_only_packages(bench)


def test_a_long_step_outlives_the_rust_timeout(boot, monkeypatch):
    bench = boot("bare-ubuntu26")
    monkeypatch.setattr(script, "PULSE_SECONDS", 5)
    bench.sh(f"mkdir -p {script.DIRECTORY}")
    step = script.detached("until [ -e /run/go ]; do sleep 0.1; done; echo done; exit 7")
    assert bench.node.exec("sh", input=step).stdout == script.STILL_RUNS
    ended = bench.node.exec("sh", input="touch /run/go" + script.awaited(60))
    assert (ended.returncode, ended.stdout) == (7, "done\n")
