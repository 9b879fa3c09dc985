"""Debian's SELinux policy in enforcing mode, with the two booleans that the RHEL family has."""

import pytest

from gpunode.onhost.system.selinux import GPU_DEVICES
from lab.commands import wait_until

pytestmark = [pytest.mark.lab, pytest.mark.extended]

POLICY = "security-policy-blocks-devices"
# As a rootless engine does. The nodes that runc makes have the container's own label.
HOST_NODES = [f"/dev/{name}:/dev/{name}" for name in ("nvidiactl", "nvidia0", "nvidia1")]
WRITTEN = "/dev/nvidia* /dev/char /etc/gpunode /etc/systemd/system /etc/udev /var/lib/gpunode"


def gpus_in_pod(bench):
    """Through a shell, since Debian's policy takes no file of the host's as a container's first program."""
    wishes = {"handler": "nvidia", "env": {"NVIDIA_VISIBLE_DEVICES": "all"}, "mounts": HOST_NODES}
    pod = bench.node.pod("sh", "-c", "nvidia-smi -L", **wishes)
    assert pod.stdout, pod.stderr
    return pod.stdout.count("(UUID: GPU-")


def mislabelled(bench):
    return bench.sh(f"restorecon -nvR {WRITTEN}")


def test_the_boolean_ends_a_real_denial_and_what_gpunode_writes_has_the_policys_labels(boot):
    bench = boot("vm-selinux")
    assert bench.sh("getenforce") == "Enforcing"
    assert gpus_in_pod(bench) == 0
    assert bench.finding(POLICY)["evidence"] == (
        "SELinux denied a container access to /dev/nvidiactl, which is labelled xserver_misc_device_t. "
        f"The boolean {GPU_DEVICES} is off."
    )

    # Neither has the label of the directory that it is in.
    bench.sh("rm /dev/nvidia-uvm; rmdir /etc/udev/rules.d")
    _, report = bench.gpunode("apply", "-y", fix=POLICY)
    assert {one["cure"] for one in report["findings"]} == {"applied"}, report
    assert "a security policy does not let the test container run" in str(report)
    assert (gpus_in_pod(bench), mislabelled(bench)) == (2, "")

    # udev starts the service, whose script makes the node.
    bench.sh("rm /dev/nvidia1; udevadm control --reload; udevadm trigger --action add /sys/module/nvidia")
    has_run = "test -c /dev/nvidia1 && ! systemctl is-active gpunode-devices | grep activating"
    assert wait_until(lambda: bench.node.exec("sh", "-c", has_run).returncode == 0, 120)
    assert mislabelled(bench) == ""

    bench.node.reboot()
    assert bench.sh("getenforce; systemctl show -P Result gpunode-devices").split() == [
        "Enforcing",
        "success",
    ]
    assert bench.sh("readlink /dev/char/195:255") == "../nvidiactl"
    assert gpus_in_pod(bench) == 2
    _, report = bench.gpunode("plan", fix=POLICY)
    assert (report["findings"], report["changes"]) == ([], [])

    _, report = bench.gpunode("revert", "-y")
    assert report["applied"], report
    assert gpus_in_pod(bench) == 0
    assert bench.sh("grep ^container /var/lib/selinux/default/active/booleans.local") == f"{GPU_DEVICES}=0"
