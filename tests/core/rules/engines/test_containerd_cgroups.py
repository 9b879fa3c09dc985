"""The nvidia handler's cgroup driver, against runc's and the kubelet's."""

import pytest

from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, OPERATOR, RUNTIME, V2, V3
from tests.support.software import distributions
from tests.support.software.operator import runs_toolkit_pod
from tests.support.software.rancher import BASE, nvidia_tables

RULE = "cgroup-driver-mismatch"
SYSTEMD, CGROUPFS = "kubepods.slice", "kubepods"


def entry(name, value, table=V2, binary=RUNTIME):
    text = distributions.handler(2 if table == V2 else 3, binary if name == "nvidia" else "runc", name)
    return text + f"SystemdCgroup = {str(value).lower()}\n" * (value is not None)


def config(runc, nvidia, default="runc"):
    return f"version = 2\n{distributions.default(2, default)}{entry('runc', runc)}{entry('nvidia', nvidia)}"


def runs(host, runc, nvidia, default="runc", binary=RUNTIME):
    host.runs(default, runc="", nvidia=binary)
    for name, value in (("runc", runc), ("nvidia", nvidia)):
        host.live["handlers"][name]["systemd_cgroup"] = bool(value)
    return host


def node(host, runc, nvidia, default="runc", kubelet=None):
    if kubelet:
        host.write("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n")
        host.write(f"/sys/fs/cgroup/{kubelet}/cgroup.procs", "")
    return runs(host.containerd(config(runc, nvidia, default)), runc, nvidia, default)


@pytest.mark.parametrize(
    ("runc", "nvidia", "default", "kubelet", "wanted"),
    [
        (True, None, "runc", None, True),
        (False, True, "runc", None, False),
        (True, None, "nvidia", SYSTEMD, True),
        (None, True, "runc", CGROUPFS, False),
    ],
)
def test_nvidia_gets_the_driver_of_the_others(host, runc, nvidia, default, kubelet, wanted):
    assert node(host, runc, nvidia, default, kubelet).finding(RULE).severity == "error"
    assert host.requests == 1
    assert host.write_plan().reasons["containerd.service"] == [RULE]
    assert host.read(CONTAINERD_CONFIG) == config(runc, wanted, default)
    assert not runs(host, runc, wanted, default).rules()


@pytest.mark.parametrize(
    ("runc", "nvidia", "default", "kubelet"),
    [
        (True, True, "runc", SYSTEMD),
        (False, None, "runc", CGROUPFS),
        (None, None, "runc", None),
        (None, True, "nvidia", None),
        (False, True, "nvidia", SYSTEMD),
    ],
)
def test_handlers_that_suit_the_kubelet_are_no_fault(host, runc, nvidia, default, kubelet):
    assert not node(host, runc, nvidia, default, kubelet).rules()


def test_a_cgroup_tells_nothing_without_a_kubelet_or_beside_the_other(host):
    node(host, None, None).write(f"/sys/fs/cgroup/{SYSTEMD}/cgroup.procs", "")
    assert not host.rules()
    host.state["processes"].clear()
    assert not node(host, None, None, kubelet=CGROUPFS).rules()


@pytest.mark.parametrize(("runc", "nvidia", "default"), [(True, None, "nvidia"), (None, True, "runc")])
def test_where_nothing_tells_which_is_right_neither_is_changed(host, runc, nvidia, default):
    finding = node(host, runc, nvidia, default).finding(RULE, fix=RULE)
    assert (finding.severity, finding.edits) == ("warning", ())


@pytest.mark.parametrize(
    ("runc", "nvidia", "kubelet", "severity"),
    [
        (True, False, SYSTEMD, "error"),
        (None, None, SYSTEMD, "error"),
        (True, None, f"memory/{SYSTEMD}", "warning"),
    ],
    ids=["set on purpose", "runc too", "cgroup v1"],
)
def test_a_change_that_may_be_unwanted_waits_for_a_request(host, runc, nvidia, kubelet, severity):
    if kubelet.startswith("memory"):
        host.write("/sys/fs/cgroup/memory/tasks", "")
    finding = node(host, runc, nvidia, kubelet=kubelet).finding(RULE)
    assert (finding.severity, f"gpu_fix={RULE}" in finding.blocked_reason) == (severity, True)
    host.write_plan(fix=RULE)
    assert host.read(CONTAINERD_CONFIG) == config(True, True)


def test_only_the_side_that_is_wrong_is_touched(host):
    plan = runs(node(host, True, True), True, None).plan()
    assert (plan.files, list(plan.restarts)) == ({}, ["containerd.service"])
    plan = runs(host.write(CONTAINERD_CONFIG, config(True, None)), True, True).plan()
    assert (list(plan.files), plan.restarts) == ([CONTAINERD_CONFIG], {})


def test_the_handlers_running_pods_are_named_and_not_stopped(host):
    plan = node(host, True, None).pod("train", ["envvar"]).pod("web").plan()
    (notice,) = (str(notice) for notice in plan.notices if "recreate" in str(notice))
    assert ("default/train" in notice, "web" in notice, plan.disruptions) == (True, False, [])


def test_in_a_tree_each_reader_follows_its_own_runc(tree):
    old = entry("runc", None) + entry("nvidia", None)
    tree.write(CONTAINERD_CONFIG, f"version = 2\n{old}{entry('runc', True, V3)}{entry('nvidia', None, V3)}")
    tree.apply()
    assert tree.read(CONTAINERD_CONFIG).endswith(old + entry("runc", True, V3) + entry("nvidia", True, V3))
    assert RULE not in tree.rules()


def test_microk8s_is_fixed_in_its_template(host):
    distributions.microk8s(host, distributions.STOCK + entry("nvidia", True))
    runs(host, None, True).write(f"/sys/fs/cgroup/{CGROUPFS}/cgroup.procs", "").write_plan()
    assert host.read(distributions.TEMPLATE) == distributions.STOCK + entry("nvidia", False)


def test_k0s_is_told_which_drop_in_to_change(host):
    distributions.k0s(host, mine="version = 3\n" + entry("nvidia", True, V3))
    runs(host, None, True).write(f"/sys/fs/cgroup/{CGROUPFS}/cgroup.procs", "")
    assert f"{distributions.DROP_INS}/mine.toml" in host.finding(RULE).blocked_reason


def test_a_k3s_template_gets_the_driver_that_k3s_works_out(host):
    path, binary = f"{K3S_DIRECTORY}/config.toml.tmpl", "/opt/nv/nvidia-container-runtime"
    host.path(RUNTIME).unlink()
    host.program(binary).k3s("1.30.4").write(path, BASE + nvidia_tables(binary=binary))
    assert runs(host, True, None, binary=binary).write_plan().restarts
    assert "options]\n  SystemdCgroup = {{ .SystemdCgroup }}\n  BinaryName" in host.read(path)
    assert "then restart k3s.service" in host.finding(RULE).blocked_reason
    assert RULE not in runs(host, True, True, binary=binary).rules()


def test_a_k3s_that_does_not_pass_it_on_must_be_upgraded(host):
    assert "Upgrade k3s" in runs(host.k3s("1.25.7"), True, None).finding(RULE).blocked_reason


def test_a_k3s_drop_in_is_fixed_in_place(host):
    path, text = f"{K3S_DIRECTORY}/config-v3.toml.d/mine.toml", "version = 3\n"
    host.k3s("1.35.3").write(
        f"{K3S_DIRECTORY}/config.toml", f'imports = ["{K3S_DIRECTORY}/config-v3.toml.d/*.toml"]\n'
    )
    assert runs(host, True, None).write(path, text + entry("nvidia", None, V3)).write_plan().restarts
    assert host.read(path) == text + entry("nvidia", True, V3)


def test_the_operators_handler_is_left_to_its_pod(host):
    binary = f"{OPERATOR}/nvidia-container-runtime"
    runs_toolkit_pod(host.operator().containerd(config(True, None).replace(RUNTIME, binary)))
    assert "delete pod" in runs(host, True, None, binary=binary).finding(RULE).blocked_reason
