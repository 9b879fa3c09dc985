"""Power cuts that lose every unsynced write, within an apply, and just after it."""

import json
import subprocess

import pytest

from gpunode.onhost.journal.logbook import HISTORY
from gpunode.transport import script
from tests.kernel.bench import KernelBench
from tests.support.faults import CONFIG, LEFTOVERS, RESTART, Trial, is_scratch
from tests.support.nodes import BIN
from tests.support.project import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.extended]

UNIT = "/etc/systemd/system/gpunode-devices.service"
# The kernel would write everything out by itself after a few seconds.
NO_WRITEBACK = "sysctl -q vm.dirty_writeback_centisecs=0; mount -o remount,commit=3600 /; sync"
MOUNT = """\
[Mount]
What=/srv/containerd.img
Where=/etc/containerd
Options=loop,commit=3600
"""


class PowerTrial(Trial, KernelBench):
    def files(self):
        """Those on the disk."""
        return {path: state for path, state in super().files().items() if path.startswith("/etc")}

    def cut_power(self):
        self.sh("echo unsynced >/etc/containerd/witness; echo unsynced >/srv/witness")
        self.node.cut_power()
        assert self.node.exec("cat", "/etc/containerd/witness", "/srv/witness").stdout == ""
        self.sh(f"rm -f /etc/containerd/witness /srv/witness; {NO_WRITEBACK}")
        self.set_traps({})
        self.look()
        assert self.sh("systemctl is-active containerd") == "active"

    def cut_power_in_apply(self, step, then="true"):
        """Just before `step`, once the command `then` has run."""
        command = [BIN / "gpunode", "apply", "-y", self.node.inventory]
        with self.held_at(step, command):
            self.sh(then)
            self.cut_power()
        assert self.has_open_run()

    def assert_rests_at(self, files):
        assert (self.sh(LEFTOVERS), self.files(), self.has_open_run()) == ("", files, False)

    def history(self):
        entries = map(json.loads, self.sh(f"grep -h '' {HISTORY}/*.json").splitlines())
        return [(entry["kind"], entry["outcome"]) for entry in entries]


@pytest.fixture
def trial(boot, tmp_path):
    """containerd lacks nvidia. Its directory has a file system that the journal's fsyncs do not reach."""
    image = tmp_path / "containerd.img"
    config = PROJECT / "lab/parts/containerd-1.6-config/etc/containerd"
    subprocess.run(["mke2fs", "-t", "ext4", "-d", config, image, "4M"], check=True)
    bench = boot()
    subprocess.run(bench.node.command("dd", "of=/srv/containerd.img"), input=image.read_bytes(), check=True)
    bench.write("/etc/systemd/system/etc-containerd.mount", MOUNT)
    bench.sh("systemctl --no-reload add-wants local-fs.target etc-containerd.mount")
    bench.sh("systemctl start etc-containerd.mount; systemctl restart containerd")
    trial = PowerTrial(bench.node)
    trial.sh(NO_WRITEBACK)
    return trial


def test_every_file_is_old_or_new_and_the_next_run_goes_on(trial):
    step = script.detached("echo built >/srv/module.ko")  # As a bootstrap runs a package manager.
    trial.node.exec("sh", input=f"mkdir -p {script.DIRECTORY}\n{step}", check=True)

    # The journal has the run, and the staged file's content is not yet synced.
    trial.cut_power_in_apply(r"chmod /etc/containerd/.*-staged")
    assert trial.files()[CONFIG] == trial.original[CONFIG]
    assert trial.sh("cat /srv/module.ko") == "built"

    trial.cut_power_in_apply(f"rename {UNIT}")
    assert trial.files()[CONFIG] != trial.original[CONFIG] and UNIT not in trial.files()
    assert trial.revert_all().applied
    trial.assert_rests_at(trial.original)

    trial.cut_power_in_apply(RESTART, then="systemctl restart --no-block containerd")
    new = {path: state for path, state in trial.files().items() if not is_scratch(path)}
    assert trial.apply().status == "changed"
    trial.cut_power()
    trial.assert_rests_at(new)
    assert trial.lists_gpus() and trial.session().plan().is_empty
    cut = ("apply", "interrupted")
    assert trial.history() == [cut, cut, ("revert", "done"), cut, ("apply", "done")]

    assert trial.revert_all().applied
    trial.assert_rests_at(trial.original)
    trial.assert_files_were_whole(new)
