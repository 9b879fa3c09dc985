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
NEVER_LOADED = f"{LAB}/driver unload; rm -f /dev/nvidia* /dev/char/*"
LEGACY = """sed -i 's/^mode = .*/mode = "legacy"/' /etc/nvidia-container-runtime/config.toml"""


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


def hook_error(trial):
    return trial.node.exec(f"{LAB}/attempt-hook").stderr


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
    assert INOTIFY not in found(trial)
    trial.write("/usr/lib/sysctl.d/99-vendor.conf", "fs.inotify.max_user_instances = 3\n")
    trial.sh(f"echo 3 >{LIMIT}")
    assert INOTIFY in found(trial)

    report = trial.apply({f"create {LIMIT}": f"mount -o remount,bind,ro {Path(LIMIT).parent}"})
    assert report.outcome == "rolled-back" and "cannot be set to 1024" in report.message
    assert trial.files() == trial.original
    trial.sh(f"mount -o remount,bind,rw {Path(LIMIT).parent}")

    assert_killed(trial.apply({f"create {LIMIT}": KILL}))
    assert INOTIFY in fixed(trial.apply())
    assert trial.sh(f"cat {LIMIT}") == "1024" and trial.session().plan().is_empty

    trial.node.cut_power()
    trial.set_traps({})
    assert trial.sh(f"cat {LIMIT}") == "1024"
    assert revert(trial).applied
    assert (trial.sh(f"cat {LIMIT}"), trial.files()) == ("3", trial.original)


def test_lowering_bpf_hardening_and_naming_the_hooks_user(boot):
    trial = boot(only=[POLICY, PERMISSIONS, "apply-interrupted"])
    trial.sh(f"{LEGACY}; chgrp video /dev/nvidia?*; chmod 660 /dev/nvidiactl /dev/nvidia?")
    assert "insufficient permissions" in hook_error(trial)
    assert fixed(trial.apply()) == {PERMISSIONS}
    assert hook_error(trial) == ""

    trial.sh(f"echo 2 >{HARDEN}")
    assert "device filters program" in hook_error(trial)
    assert POLICY in found(trial) and trial.session().plan().is_empty

    trial.settings["fix"] = [POLICY]
    assert POLICY in fixed(trial.apply())
    assert hook_error(trial) == "" and trial.session().plan().is_empty

    trial.sh(f"echo 0 >{HARDEN}")
    assert "Someone else has set" in " ".join(revert(trial).notices)
    assert trial.sh(f"cat {HARDEN}") == "0"
