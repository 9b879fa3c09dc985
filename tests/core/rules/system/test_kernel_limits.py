"""Permissions, security policy and inotify."""

import os

import pytest

from gpunode.model.gpu.tunables import OWN_FILE
from gpunode.onhost.collect import inotify
from gpunode.onhost.system.selinux import ALL_DEVICES, BOOLEANS, GPU_DEVICES
from gpunode.onhost.system.sysctl import INSTANCES, JIT_ENABLE, JIT_HARDEN, WATCHES, path_of
from tests.support.hosts import TOOLKIT_CONFIG, Host
from tests.support.kernels import KernelHost

PERMISSIONS, POLICY = "device-permissions-restricted", "security-policy-blocks-devices"
INOTIFY = "inotify-limit-reached"
DENIAL = (
    'avc:  denied  { read write } for  pid=9 comm="nvidia-smi" name="nvidiactl" dev="devtmpfs" ino=7 '
    "scontext=system_u:system_r:container_t:s0:c1,c2 tcontext=system_u:object_r:xserver_misc_device_t:s0 "
    "tclass=chr_file permissive=0"
)


@pytest.fixture
def host(tmp_path):
    return KernelHost(tmp_path / "host")


def values(plan):
    return {path: (edit.seen, edit.value) for path, edit in plan.kernel_values.items()}


def test_a_snapshot_without_the_kernel_is_no_pass(tmp_path):
    unchecked = {skipped.rule for skipped in Host(tmp_path).plan().not_checked}
    assert {PERMISSIONS, POLICY, INOTIFY, "linker-cache-stale"} <= unchecked


@pytest.fixture
def closed(host):
    return host.write("/dev/nvidiactl", "", 0o660).write("/etc/group", f"video:x:{os.getegid()}:\n")


def test_closed_nodes_matter_only_to_the_legacy_hook(closed):
    assert PERMISSIONS not in closed.rules()
    assert "mode 0660 and group video" in closed.mode("legacy").finding(PERMISSIONS).evidence
    assert 'user = "root:video"' in closed.write_plan().files[TOOLKIT_CONFIG].after
    assert PERMISSIONS not in closed.rules()
    assert PERMISSIONS not in closed.mode("legacy").write("/dev/nvidiactl", "", 0o666).rules()


def test_suses_default_user_suffices(closed):
    assert (
        PERMISSIONS not in closed.mode("legacy").write("/etc/os-release", 'ID=sles\nID_LIKE="suse"\n').rules()
    )


def test_a_chosen_user_or_an_unknown_mode_waits_for_the_users_word(closed):
    closed.mode("legacy", 'nvidia-container-cli.user = "jobs:jobs"\n')
    assert "gpu_fix" in closed.finding(PERMISSIONS).blocked_reason
    pinned = {"toolkit_config": {"nvidia-container-cli.user": "jobs:jobs"}, "fix": PERMISSIONS}
    assert "gpu_toolkit_config" in closed.finding(PERMISSIONS, **pinned).blocked_reason
    finding = closed.mode("auto").finding(PERMISSIONS)
    assert finding.severity == "warning" and "gpu_fix" in finding.blocked_reason


@pytest.fixture
def enforcing(host):
    for boolean in (ALL_DEVICES, GPU_DEVICES):
        host.write(BOOLEANS + boolean, "0 0")
    return host.write("/sys/fs/selinux/enforce", "1").logs(DENIAL)


def test_a_denial_is_fixed_on_request_by_the_narrowest_boolean(enforcing):
    assert f"gpu_fix={POLICY}" in enforcing.finding(POLICY).blocked_reason
    assert values(enforcing.plan(fix=POLICY)) == {BOOLEANS + GPU_DEVICES: ("0", "1")}
    enforcing.logs(DENIAL.replace("xserver_misc_device_t", "device_t"))
    assert list(values(enforcing.plan(fix=POLICY))) == [BOOLEANS + ALL_DEVICES]
    enforcing.path(BOOLEANS + ALL_DEVICES).unlink()
    assert "container-selinux" in enforcing.finding(POLICY).remedy
    assert enforcing.logs(DENIAL, age=10**6).finding(POLICY).severity == "warning"


@pytest.mark.parametrize(
    "difference",
    [
        lambda host: host.logs(),
        lambda host: host.logs(DENIAL.replace("permissive=0", "permissive=1")),
        lambda host: host.logs(DENIAL.replace("container_t", "httpd_t")),
        lambda host: host.logs(DENIAL.replace("nvidiactl", "kvm")),
        lambda host: host.write("/sys/fs/selinux/enforce", "0"),
        lambda host: host.write(BOOLEANS + GPU_DEVICES, "1 1"),
        lambda host: host.write(BOOLEANS + ALL_DEVICES, "1 1"),
    ],
)
def test_selinux_that_is_not_in_the_way(enforcing, difference):
    assert (difference(enforcing).rules(), enforcing.unchecked(POLICY)) == (set(), None)


def test_selinux_without_its_log_is_not_checked(enforcing):
    enforcing.state["kernel_log"] = {"error": "no"}
    assert "was not read" in enforcing.unchecked(POLICY)


def test_bpf_hardening_matters_only_where_the_hook_edits_a_filter(host):
    assert POLICY not in host.tunable(JIT_HARDEN, 2).rules()
    assert POLICY not in host.mode("legacy", "nvidia-container-cli.no-cgroups = true\n").rules()
    assert "gpu_fix" in host.mode("legacy").finding(POLICY).blocked_reason
    assert values(host.plan(fix=POLICY)) == {path_of(JIT_HARDEN): ("2", "1")}
    assert POLICY not in host.tunable(JIT_ENABLE, 0).rules()
    assert POLICY not in host.tunable(JIT_ENABLE, 1).tunable(JIT_HARDEN, 1).rules()
    host.tunable(JIT_HARDEN, 2).path("/sys/fs/cgroup/cgroup.controllers").unlink()
    assert POLICY not in host.rules()


def test_only_roots_own_instances_count(host):
    host.tunable(INSTANCES, 10).process(5, 8).process(6, 10, uid=1000).process(7, 8, parent=5)
    assert host.rules() == set()
    assert host.process(8, 1, name="kubelet").finding(INOTIFY).severity == "warning"
    finding = host.process(9, 1, name="kubelet").finding(INOTIFY)
    assert finding.severity == "error" and "uses 10 inotify instances" in finding.evidence
    assert "shim holds 8 of them" in finding.evidence


def test_both_limits_go_in_one_file(host):
    plan = host.tunable(INSTANCES, 2).tunable(WATCHES, 6).process(5, 2, watches=3).plan()
    assert plan.files[OWN_FILE].after == f"# Written by gpunode.\n{INSTANCES} = 1024\n{WATCHES} = 524288\n"
    assert values(plan) == {path_of(INSTANCES): ("2", "1024"), path_of(WATCHES): ("6", "524288")}


def test_a_leak_is_not_fed_unasked(host, monkeypatch):
    user = {"uid": 0, "instances": {"leaky": 16384}, "watches": {}}
    monkeypatch.setattr(inotify, "use", lambda tree: {"is_whole": True, "users": [user]})
    finding = host.tunable(INSTANCES, 16384).finding(INOTIFY)
    assert "look at leaky" in finding.remedy and "gpu_fix" in finding.blocked_reason


def test_a_count_that_runs_out_of_time_is_no_pass(host, monkeypatch):
    monkeypatch.setattr(inotify, "CPU_SECONDS", -1)
    assert "too many open files" in host.process(5, 1).unchecked(INOTIFY)


@pytest.mark.parametrize(
    ("path", "line", "written", "value"),
    [
        ("/etc/sysctl.d/99-site.conf", f"{INSTANCES}=2 \r\n", {"/etc/sysctl.d/99-site.conf"}, "1024"),
        (
            "/etc/sysctl.d/10-a.conf",
            "-fs/inotify/max_user_instances = 2",
            {"/etc/sysctl.d/10-a.conf"},
            "1024",
        ),
        ("/usr/lib/sysctl.d/99-z.conf", f"{INSTANCES} = 2\n", {"/etc/sysctl.d/99-z_gpunode.conf"}, "1024"),
        ("/usr/lib/sysctl.d/10-a.conf", f"{INSTANCES} = 2\n", {OWN_FILE}, "1024"),
        ("/etc/sysctl.conf", f"{INSTANCES} = 2\n", {"/etc/sysctl.conf", OWN_FILE}, "1024"),
        ("/etc/sysctl.d/99-site.conf", f"# {INSTANCES} = 2\n", {OWN_FILE}, "1024"),
        ("/etc/sysctl.d/10-a.conf", f"{INSTANCES} = 8192\n", set(), "8192"),
    ],
)
def test_no_later_file_takes_the_limit_back_and_none_is_lowered(host, path, line, written, value):
    plan = host.write(path, line).tunable(INSTANCES, 2).process(5, 2).write_plan()
    assert (set(plan.files), values(plan)) == (written, {path_of(INSTANCES): ("2", value)})
    assert host.read(path) == (line.replace("2", "1024") if path in written else line)
    assert host.plan().host.snapshot.kernel.tunables[INSTANCES].set_by[-1].value == int(value)


def test_a_linked_file_is_edited_once(host):
    host.write("/etc/sysctl.conf", f"{INSTANCES} = 2\n").write("/etc/sysctl.d/README", "")
    host.path("/etc/sysctl.d/99-sysctl.conf").symlink_to("../sysctl.conf")
    assert list(host.tunable(INSTANCES, 2).process(5, 2).plan().files) == ["/etc/sysctl.conf"]


@pytest.mark.parametrize(
    ("before", "after", "value"),
    [
        ('KEY = "8192"\n', "KEY = 8192\n", "8192"),
        ("KEY = '2' # ours\n", "KEY = 1024 # ours\n", "1024"),
        ("KEY=8192#ours\n", "KEY=8192 #ours\n", "8192"),
        ("# ours\rKEY = 2\rvm.swappiness = 1\r", "# ours\rKEY = 1024\rvm.swappiness = 1\r", "1024"),
        ("KEY = 8192\nKEY =\n", "KEY = 8192\nKEY =1024\n", "1024"),
        ("KEY =\xa08192\n", "KEY =8192\n", "8192"),
        ("KEY = 0x2000\n", "KEY = 0x2000\n", "8192"),
        ("KEY = 01024\n", "KEY = 1024\n", "1024"),
        ("KEY = 99999999999\n", "KEY = 1024\n", "1024"),
    ],
)
def test_a_line_is_read_as_systemd_and_the_kernel_read_it(host, before, after, value):
    path = "/etc/sysctl.d/99-site.conf"
    plan = host.write(path, before.replace("KEY", INSTANCES)).tunable(INSTANCES, 2).process(5, 2).write_plan()
    assert host.read_bytes(path).decode() == after.replace("KEY", INSTANCES)
    assert values(plan) == {path_of(INSTANCES): ("2", value)} and OWN_FILE not in plan.files


def test_the_kernel_of_a_containers_host_is_left_alone(host):
    host.write("/run/systemd/container", "lxc\n").tunable(INSTANCES, 2).process(5, 2)
    assert host.plan().is_empty and "on the LXC host" in host.finding(INOTIFY).blocked_reason
