"""Turning CRI on in the real containerd: rolled back, killed, done and reverted."""

import pytest

from gpunode.errors import RefusalError
from tests.support.faults import CONFIG, KILL, RESTART

pytestmark = pytest.mark.lab

CRI_OFF = "cri-plugin-disabled"


def has_cri(trial):
    pod = trial.node.pod("true")
    assert pod.returncode == 0 or "unknown service runtime.v1" in pod.stderr, pod.stderr
    return pod.returncode == 0


def test_turning_cri_on_and_off_again(boot):
    trial = boot(runtimes="containerd", only=[CRI_OFF, "runtime-not-registered", "apply-interrupted"])
    pid = trial.node.start_pod("sleep", "600", handler="runc")
    working = trial.sh(f"cat {CONFIG}") + "\n"
    off = 'disabled_plugins = ["io.containerd.grpc.v1.cri"]\n' + working

    def break_with(text):
        trial.write(CONFIG, text)
        trial.sh("systemctl restart containerd")
        assert not has_cri(trial)

    # Settings that nothing has ever loaded may keep the plugin from starting.
    break_with(
        off
        + '[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "/x"\nmirrors.a.endpoint = ["a"]\n'
    )
    assert trial.session().plan().is_empty
    trial.settings["fix"] = [CRI_OFF]
    broken = trial.files()
    report = trial.apply()
    (finding,) = [found for found in report.findings if found.rule == CRI_OFF]
    assert "a trial start failed: its CRI plugin did not load" in finding.blocked_reason
    assert trial.files() == broken and trial.sh("systemctl is-active containerd") == "active"

    break_with(off)
    assert "killed by signal 9" in trial.apply({RESTART: KILL}).message
    assert trial.revert_all().applied and trial.sh(f"cat {CONFIG}") + "\n" == off

    report = trial.apply()
    assert report.status == "changed", report.model_dump_json(indent=1)
    assert CRI_OFF in [finding.rule for finding in report.findings if finding.fix == "applied"]
    assert trial.lists_gpus() and trial.session().plan().is_empty

    with pytest.raises(RefusalError, match=r"Turning CRI off.*gpu_allow=disrupt"):
        trial.session().plan_revert()
    trial.settings["allow"] = ["disrupt"]
    report = trial.revert_all()
    assert report.applied and trial.sh(f"cat {CONFIG}") + "\n" == off, report.message
    assert not has_cri(trial) and trial.is_running(pid)
