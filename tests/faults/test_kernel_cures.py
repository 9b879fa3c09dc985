"""The fixes that act on the kernel, on the lab's stand-ins for it: each plainly, rolled back and killed."""

from pathlib import Path

import pytest

from tests.support.faults import KILL
from tests.support.kernels import LAB

pytestmark = pytest.mark.lab

NOT_LOADED, UVM = "kernel-module-not-loaded", "uvm-device-nodes-missing"
INOTIFY, POLICY = "inotify-limit-reached", "security-policy-blocks-devices"
PERMISSIONS = "device-permissions-restricted"
LIMIT, HARDEN = "/proc/sys/fs/inotify/max_user_instances", "/proc/sys/net/core/bpf_jit_harden"
BOOLEAN = "/sys/fs/selinux/booleans/container_use_devices"
NEVER_LOADED = f"{LAB}/driver unload; rm -f /dev/nvidia* /dev/char/*"
LEGACY = """sed -i 's/^mode = .*/mode = "legacy"/' /etc/nvidia-container-runtime/config.toml"""
DENIAL = (
    'avc:  denied  { read write } for  pid=9 comm="nvidia-smi" name="nvidiactl" dev="devtmpfs" ino=7 '
    "scontext=system_u:system_r:container_t:s0 tcontext=system_u:object_r:xserver_misc_device_t:s0 "
    "tclass=chr_file permissive=0"
)


@pytest.fixture(autouse=True)
def this_machine_is_untouched():
    def values():
        return [Path(path).read_text() for path in (LIMIT, HARDEN) if Path(path).exists()]

    before = values()
    yield
    assert values() == before


def found(trial):
    return [finding.rule for finding in trial.session().plan().findings if finding.severity != "advice"]


def fixed(report):
    assert report.applied, report.message
    return {finding.rule for finding in report.findings if finding.fix == "applied"}


def attempt(trial, what):
    return trial.node.exec(f"{LAB}/attempt", what).stderr


def modules(trial):
    return trial.sh("ls /sys/module").split()


def revert(trial, traps=None):
    session = trial.session()
    plan = session.plan_revert()
    trial.set_traps(traps or {})
    return session.apply(plan)


def assert_killed(report):
    assert "killed by signal 9" in (report.message or ""), report.message


def test_loading_the_driver(trial):
    trial.apply()
    trial.sh(NEVER_LOADED)
    assert not trial.lists_gpus()
    assert found(trial) == [NOT_LOADED]
    unloaded = trial.files()

    assert_killed(trial.apply({"modprobe nvidia-uvm": KILL}))
    assert fixed(trial.apply()) >= {UVM, "apply-interrupted"}
    assert_killed(revert(trial, {"rmmod nvidia": KILL}))
    assert revert(trial).applied
    assert (modules(trial), trial.files()) == ([], unloaded)

    report = trial.apply()
    assert (report.status, fixed(report)) == ("changed", {NOT_LOADED})
    assert trial.lists_gpus() and trial.session().plan().is_empty

    pid = trial.node.start_pod("sleep", "600", handler="nvidia", env={"NVIDIA_VISIBLE_DEVICES": "all"})
    assert "is in use, so it stays loaded" in " ".join(revert(trial).notices)
    assert modules(trial) == ["nvidia", "nvidia_uvm"] and trial.is_running(pid) and trial.lists_gpus()

    trial.sh("rmmod nvidia_uvm; rm /dev/nvidia-uvm*; echo 511 >/etc/gpunode-lab/uvm-major")
    assert "lstat /dev/nvidia-uvm: no such file" in trial.node.pod("true", devices=["/dev/nvidia-uvm"]).stderr
    assert UVM in fixed(trial.apply())
    assert trial.sh("stat -c %Hr /dev/nvidia-uvm") == "511"
    assert trial.node.pod("true", devices=["/dev/nvidia-uvm"]).returncode == 0
    assert trial.session().plan().is_empty


def test_raising_the_inotify_limit(boot):
    trial = boot(only=[INOTIFY, "apply-interrupted"])
    assert (attempt(trial, "watcher"), INOTIFY in found(trial)) == ("", False)
    trial.write("/usr/lib/sysctl.d/99-vendor.conf", "fs.inotify.max_user_instances = 3\n")
    trial.sh(f"echo 3 >{LIMIT}")
    assert "too many open files" in attempt(trial, "watcher")

    report = trial.apply({f"create {LIMIT}": f"mount -o remount,bind,ro {Path(LIMIT).parent}"})
    assert report.outcome == "rolled-back" and "cannot be set to 1024" in report.message
    assert trial.files() == trial.original
    trial.sh(f"mount -o remount,bind,rw {Path(LIMIT).parent}")

    assert_killed(trial.apply({f"create {LIMIT}": KILL}))
    assert INOTIFY in fixed(trial.apply())
    assert attempt(trial, "watcher") == "" and trial.session().plan().is_empty

    trial.node.cut_power()
    trial.set_traps({})
    assert trial.sh(f"cat {LIMIT}") == "1024"
    assert revert(trial).applied
    assert (trial.sh(f"cat {LIMIT}"), trial.files()) == ("3", trial.original)


def test_loosening_policy_and_naming_the_hooks_user(boot):
    trial = boot(only=[POLICY, PERMISSIONS, "apply-interrupted"])
    trial.sh(f"{LEGACY}; chgrp video /dev/nvidia?*; chmod 660 /dev/nvidiactl /dev/nvidia?")
    assert "insufficient permissions" in attempt(trial, "hook")
    assert fixed(trial.apply()) == {PERMISSIONS}
    assert attempt(trial, "hook") == ""

    trial.sh(f"echo 2 >{HARDEN}; {LAB}/enforce-selinux container_use_devices")
    trial.sh(f"test -f /dev/kmsg; echo '3,0,0,-;{DENIAL}' >>/dev/kmsg")
    assert "device filters program" in attempt(trial, "hook")
    assert "Insufficient Permissions" in attempt(trial, "confined")
    assert found(trial).count(POLICY) == 2 and trial.session().plan().is_empty

    trial.settings["fix"] = [POLICY]
    report = trial.apply({"setsebool .*": f"mv {BOOLEAN} /tmp/boolean"})
    assert report.outcome == "rolled-back" and trial.sh(f"cat {HARDEN}") == "2"
    trial.sh(f"mv /tmp/boolean {BOOLEAN}")

    assert_killed(trial.apply({"setsebool .*": KILL}))
    assert POLICY in fixed(trial.apply())
    assert attempt(trial, "hook") + attempt(trial, "confined") == "" and trial.session().plan().is_empty

    trial.sh(f"echo 0 >{HARDEN}")
    assert "Someone else has set" in " ".join(revert(trial).notices)
    assert trial.sh(f"cat {HARDEN} {BOOLEAN}").split() == ["0", "0", "0"]
