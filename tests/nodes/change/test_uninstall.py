"""An uninstall, judged by the node's whole file system, units, holds and keys, before gpunode and after."""

import re
from pathlib import PurePosixPath

import pytest

from gpunode.onhost.change.own_files import OF_K3S
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY
from tests.support.released import HOST_WITH_TIMER

pytestmark = [pytest.mark.lab, pytest.mark.extended]

# What changes by itself, or belongs to an engine or a package manager.
BUSY = re.compile(
    r"/(tmp|var/(log|tmp|lib/(systemd|containerd|docker|sudo|dhcp|kubelet))|opt/containerd)/"
    r"|/var/lib/rancher/k3s/agent/containerd/|/var/lib/rpm/rpmdb.sqlite-shm "
)
# What the packages' scripts, the package managers, the driver and k3s make. No package lists these.
OF_PACKAGES = re.compile(
    r"/(boot/initr|dev/|opt/containerd|usr/lib/(modules|gpunode-lab)/|usr/local/bin/(k3s|kubectl|crictl|ctr)$)"
    r"|/var/(cache/|lib/(apt|dpkg|dkms|rpm|dnf|zypp|YaST2|containerd|rancher)\b)"
    r"|/etc/(cni|ld\.so\.cache|nvidia-container-runtime|containerd/config\.toml\.|rancher(/k3s(/config\.yaml\.d)?)?$)"
    r"|/etc/(dnf/plugins/versionlock\.list|zypp/locks|pki$|pki/rpm-gpg$|dracut\.conf\.d$)"
    r"|/etc/systemd/system/(multi-user\.target\.wants/)?(containerd|k3s|nvidia-persistenced)\.service"
)
EVERYTHING = r"""
find / /dev -xdev \( -path /dev/pts -o -path /dev/shm -o -path /dev/mqueue \) -prune -o \
    -type f -printf '%p %m %U:%G %s %T@\n' -o -printf '%p %y %m %U:%G %l\n' |
    grep -v '^/etc/.* [0-9.]*\.[0-9]*$'
find /etc /var/lib/rancher/k3s/agent/etc -xdev -type f -printf '%p %m %U:%G ' -exec sha256sum {} \; || true
find /run -maxdepth 1 -name '*gpunode*' ! -name '*gpunode-lab*'
systemctl list-units --all --plain --no-legend 'gpunode*' | grep -o 'gpunode[^ ]*' || true
"""
DISRUPT = {"allow": "disrupt", "drain": False}
HOLDS = {
    "bare": ("apt-mark hold", "apt-mark showhold"),
    "bare-rocky": (
        "dnf -qy install python3-dnf-plugin-versionlock; dnf -qy versionlock add",
        r"sed -n 's/-[0-9]*:.*//p' /etc/dnf/plugins/versionlock.list",
    ),
    "bare-leap": ("zypper -n addlock", "sed -n 's/^solvable_name: //p' /etc/zypp/locks"),
}
WITHOUT_KEYS = "rpm --erase gpg-pubkey; sed -i '/^gpgkey/d; s/gpgcheck=1/gpgcheck=0/' /etc/yum.repos.d/*.repo"
REFRESH = {"bare": "apt-get update", "bare-rocky": "dnf -y makecache", "bare-leap": "zypper -n refresh"}


def everything(bench):
    return {line for line in bench.sh(EVERYTHING).splitlines() if not BUSY.match(line)}


def paths(lines):
    return {line.split()[0] for line in lines}


def kept(report, kind):
    return {one["name"] for one in report["kept"] if one["kind"] == kind} - {"/etc/gpunode-lab"}


def uninstalled(bench, **settings):
    """Uninstall, with a dry run before and a second run after, neither of which may change a thing."""
    before = everything(bench)
    code, planned = bench.gpunode("uninstall", "--dry", **settings)
    assert (code, planned["status"], everything(bench) ^ before) == (2, "pending", set()), planned
    code, report = bench.gpunode("uninstall", "-y", **settings)
    assert (code, report["status"], report["changes"]) == (0, "changed", planned["changes"]), report
    after = everything(bench)
    code, again = bench.gpunode("uninstall", "-y")
    assert (code, again["status"], everything(bench) ^ after) == (0, "skipped", set()), again
    return report


@pytest.mark.parametrize(
    "scenario",
    [
        "containerd-1.7",
        "k3s",
        "k3s-old",
        "docker",
        "driver-container-no-devices",
        "crio",
        "k0s-old",
        "podman",
    ],
)
def test_after_an_apply_the_node_is_as_it_was(boot, scenario):
    bench = boot(scenario)
    assert not bench.lists_gpus()
    before = everything(bench)
    bench.repair(**({"default_runtime": True} if scenario == "k3s" else {}))
    assert bench.lists_gpus() and "/var/lib/gpunode/journal.json" in paths(everything(bench))
    report = uninstalled(bench)
    # A new k3s finds the toolkit by itself, and only lacked a restart.
    is_warned = "GPU pods and containers will fail again" in " ".join(report["notices"])
    assert is_warned == (not bench.lists_gpus()) == (scenario != "k3s")
    # k3s writes its files anew as it starts, so their bytes count and their times do not.
    changed = paths(line for line in everything(bench) ^ before if not re.search(r"/k3s/.* \d+\.\d+$", line))
    assert changed == ({f"{K3S_DIRECTORY}/config.toml"} if scenario == "k3s" else set())
    assert "kind=uninstall outcome=done" in bench.sh("journalctl -q -t gpunode")


def test_a_running_gpu_pod_needs_permission_and_a_later_edit_survives(boot):
    bench = boot("containerd-2")
    original, mine = bench.sh(f"cat {CONTAINERD_CONFIG}"), '[metrics]\naddress = "127.0.0.1:1338"'
    bench.repair()
    bench.sh(f"echo '{mine}' >>{CONTAINERD_CONFIG}; systemctl restart containerd")
    pod = bench.node.start_pod(handler="nvidia", env={"NVIDIA_VISIBLE_DEVICES": "all"})
    before = everything(bench)
    code, report = bench.gpunode("uninstall", "-y")
    assert code == 1 and "gpu_allow=disrupt" in report["message"] and everything(bench) == before, report
    assert CONTAINERD_CONFIG in [one["path"] for one in report["changes"]] and not report["applied"]

    done = bench.deploy("-y", file="deploys/uninstall.py", **DISRUPT)
    assert done.returncode == 0, done.stderr
    assert bench.sh(f"cat {CONTAINERD_CONFIG}") == f"{original}\n{mine}"
    assert bench.is_running(pod) and not bench.host.file("/var/lib/gpunode").exists


@pytest.mark.conda
def test_the_first_releases_timer_goes_although_no_journal_knows_it(boot):
    bench = boot("containerd-1.7", python36=True)
    before = everything(bench)
    for path, text in HOST_WITH_TIMER["files"].items():
        if not path.startswith("/var/lib/gpunode") and "gpunode" in path:
            bench.write(path, text)
    for path, target in HOST_WITH_TIMER["links"].items():
        if "gpunode" in path:
            bench.sh(f"ln -s {target} {path}")
    bench.sh("systemctl daemon-reload; systemctl start gpunode-device-nodes.timer")
    assert "no record of the run" in " ".join(uninstalled(bench)["notices"])
    assert everything(bench) ^ before == set()


def test_a_kind_node_loses_its_changes_and_its_state_too(boot):
    bench = boot("kind")
    inside = "docker exec kind-worker sh -c 'find /etc -type f -exec sha256sum {} + | sort; ls -A /var/lib'"
    before = bench.sh(inside)
    bench.repair()
    assert "gpunode" in bench.sh(inside)
    assert "kind-worker:/var/lib/gpunode" in [one["path"] for one in uninstalled(bench)["changes"]]
    assert bench.sh(inside) == before


@pytest.mark.parametrize("scenario", HOLDS)
def test_after_a_bootstrap_only_packages_and_the_users_own_hold_stay(boot, scenario):
    bench, (hold, list_holds) = boot(scenario), HOLDS[scenario]
    is_deb = scenario == "bare"
    own_package = "bash" if is_deb else bench.sh("rpm -qa --qf '%{NAME}\\n' | grep release")
    bench.sh(f"{hold} {own_package}")
    if scenario == "bare-rocky":  # On Leap, rpm has the key of the lab's repositories from the start.
        bench.sh(WITHOUT_KEYS)
    keys = "true" if is_deb else "rpm -qa gpg-pubkey"
    before, keys_before = everything(bench), bench.sh(keys)
    code, report = bench.gpunode("bootstrap", "-y", k3s_token="K10abc::server:0f9e")
    assert code == 0 and bench.lists_gpus() and len(bench.sh(list_holds).split()) > 5, report

    code, report = bench.gpunode("uninstall", "-y")
    assert code == 1 and "nouveau can take the GPUs" in report["message"], report
    report = uninstalled(bench, **DISRUPT)
    assert (bench.sh(list_holds), bench.sh(keys)) == (own_package, keys_before)
    assert {"nvidia-container-toolkit", "nvidia-persistenced", "dkms"} <= kept(report, "package")
    assert "gpunode" not in bench.sh("for image in /boot/initr*; do busybox cpio -t <$image; done")

    packaged = bench.sh("cat /var/lib/dpkg/info/*.list" if is_deb else "rpm -qal").splitlines()
    packaged += [str(parent) for path in packaged for parent in PurePosixPath(path).parents]
    changed = paths(everything(bench) ^ before) - {*packaged, *(f"/usr{path}" for path in packaged)}
    is_left = (path for path in changed if re.search("gpunode(?!-lab)", path) or not OF_PACKAGES.match(path))
    of_engine = {CONTAINERD_CONFIG}
    if scenario == "bare-leap":
        of_engine = {*OF_K3S, "/usr/local/bin/k3s", "/etc/systemd/system/k3s.service"}
    assert set(is_left) <= kept(report, "file") == of_engine

    # What the plan has said comes true, and the rest still works.
    bench.sh(REFRESH[scenario])
    bench.node.reboot()
    assert bench.sh("readlink /sys/bus/pci/devices/*/driver | grep -c nouveau") == "2"
    assert bench.node.pod("true").returncode == 0


def test_a_key_that_the_users_own_repository_has_stays_in_rpm(boot):
    bench, key = boot("bare-rocky"), "/etc/pki/rpm-gpg/RPM-GPG-KEY-mine"
    bench.sh(WITHOUT_KEYS)
    assert bench.gpunode("bootstrap", "-y")[0] == 0
    bench.sh(f"cp /etc/pki/rpm-gpg/gpunode-epel.asc {key}-9")
    bench.sh(f"echo 'gpgkey=file://{key}-$releasever' >>/etc/yum.repos.d/distribution.repo")
    keys = bench.sh("rpm -qa gpg-pubkey")
    assert kept(uninstalled(bench, **DISRUPT), "key") == {keys} == {bench.sh("rpm -qa gpg-pubkey")}
