import pytest

from gpunode.model.gpu.device_units import (
    OLD_FILES,
    OLD_SERVICE,
    OLD_TIMER,
    SCRIPT,
    SERVICE,
    UDEV_RULE,
    UNITS,
)
from gpunode.rules.devices import device_nodes_missing
from tests.support.hosts import TOOLKIT_CONFIG, device_nodes
from tests.support.released import HOST_WITH_TIMER

ROOT = "/run/nvidia/driver"
LINKS = "dev-char-symlinks-missing"


@pytest.fixture
def driver_container(host):
    host.driver["devices"] = device_nodes("absent", "absent", ROOT)
    return host.write(TOOLKIT_CONFIG, f'[nvidia-container-cli]\nroot = "{ROOT}"\n')


def with_timer(host):
    for path, text in HOST_WITH_TIMER["files"].items():
        if path.startswith("/etc/"):
            host.write(path, text)
    for path, target in HOST_WITH_TIMER["links"].items():
        host.path(path).parent.mkdir(exist_ok=True)
        host.path(path).symlink_to(target)
    return host


def mask(host, unit):
    path = host.path(f"{UNITS}/{unit}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to("/dev/null")


def without_char_links(host):
    host.containerd().runs(runc="").driver["devices"] = device_nodes(char_link="absent")
    return host


def action_for(host, path="/dev/nvidiactl", **settings):
    step = host.plan(**settings).devices.get(path)
    return step and step.action


@pytest.mark.parametrize(("mode", "action"), [("auto", "link"), ("symlink", "link"), ("node", "node")])
def test_the_mode_chooses_between_links_and_nodes(driver_container, mode, action):
    assert action_for(driver_container, device_nodes=mode) == action


@pytest.mark.parametrize(
    ("path", "text", "action"),
    [
        (TOOLKIT_CONFIG, "", "node"),
        (TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "legacy"\n', "link"),
        ("/etc/cdi/n.yaml", "containerEdits:\n  deviceNodes:\n  - path: /dev/nvidiactl\n", "node"),
        (
            "/etc/cdi/n.json",
            f'{{"deviceNodes": [{{"path": "/dev/nvidia0", "hostPath": "{ROOT}/dev/nvidia0"}}]}}',
            "link",
        ),
    ],
)
def test_auto_makes_nodes_where_cdi_would_look_in_dev(driver_container, path, text, action):
    assert action_for(driver_container.write(path, text)) == action


@pytest.mark.parametrize(
    ("state", "action"),
    [("node", None), ("stale-node", "node"), ("stale-link", "link"), ("link", None), ("foreign", None)],
)
def test_a_real_node_is_never_replaced_by_a_link(driver_container, state, action):
    driver_container.driver["devices"] = device_nodes(state, root=ROOT)
    assert action_for(driver_container, device_nodes="symlink") == action


def test_the_finding_names_the_drivers_root_and_the_rule_names_the_operator_setting(driver_container):
    assert f"{ROOT}/dev" in driver_container.finding("device-nodes-missing").evidence
    assert "hostPaths.driverInstallDir" in device_nodes_missing.RULE.remedy


def test_no_major_is_stored(driver_container):
    plan = driver_container.plan(device_nodes="node")
    assert f"root={ROOT}\nuse_links=false\n" in plan.files[SCRIPT].after
    assert not any(
        major in (change.after or "") for change in plan.files.values() for major in ("195", "510")
    )


def test_links_made_by_hand_get_the_units(driver_container):
    driver_container.driver["devices"] = device_nodes("link", root=ROOT)
    assert SCRIPT in driver_container.plan().files
    driver_container.write_plan()
    assert driver_container.plan().is_empty


def test_a_host_whose_nodes_are_right_gets_no_units(host):
    assert host.plan().is_empty


def test_missing_uvm_nodes_on_a_host_driver_become_real_nodes(host):
    host.driver["devices"] = device_nodes(nvidia_uvm="absent")
    assert host.plan().reasons["/dev/nvidia-uvm"] == ["uvm-device-nodes-missing"]
    assert action_for(host, "/dev/nvidia-uvm", device_nodes="symlink") == "node"


@pytest.mark.parametrize(
    ("at_risk", "allow", "reload", "owed"),
    [
        ([], [], "if-safe", []),
        (["c.scope"], [], "owed", ["daemon-reload"]),
        (["c.scope"], ["disrupt"], "forced", []),
    ],
)
def test_a_reload_that_would_take_gpus_is_owed(driver_container, at_risk, allow, reload, owed):
    with_timer(driver_container).state["reload_would_cut_off"] = at_risk
    plan = driver_container.plan(allow=allow)
    assert (plan.reload, driver_container.report(allow=allow).owed) == (reload, owed)
    assert "/dev/nvidiactl" in plan.devices


def test_a_reboot_settles_an_owed_reload(host):
    host.state["journal"] = {"owed_reload": "boot-1"}
    assert host.plan().reload == "if-safe"
    host.state["boot_id"] = "boot-2"
    assert host.plan().is_empty


def test_new_units_need_no_reload_and_nothing_polls(driver_container):
    driver_container.state["reload_would_cut_off"] = ["c.scope"]
    plan = driver_container.plan(allow="disrupt")
    assert (plan.reload, plan.disruptions, plan.starts) == (None, [], ["gpunode-devices.path"])
    assert not [path for path in plan.files if path.endswith((".timer", ".py"))]


def test_a_host_driver_gets_no_path_unit(host):
    host.driver["devices"] = device_nodes(nvidia_uvm="absent")
    plan = host.plan()
    at_boot = f"{UNITS}/multi-user.target.wants/{SERVICE}"
    assert (set(plan.files), plan.starts) == ({SCRIPT, UDEV_RULE, f"{UNITS}/{SERVICE}", at_boot}, [])


def test_a_root_with_an_odd_name_gets_the_mount_unit_that_systemd_gives_it(host):
    host.driver["devices"] = device_nodes("absent", root="/.my driver/a-b_c.é")
    assert rf"{UNITS}/\x2emy\x20driver-a\x2db_c.\xc3\xa9.mount.wants/{SERVICE}" in host.plan().files


@pytest.mark.parametrize("unit", [SERVICE, OLD_SERVICE, OLD_TIMER])
def test_a_masked_unit_stays_masked(driver_container, unit):
    mask(driver_container, unit)
    plan = driver_container.plan()
    assert plan.devices and not plan.files


def test_the_timer_of_an_earlier_release_is_taken_off(host):
    plan = with_timer(host).write_plan()
    assert {path for path, file in plan.files.items() if not file.after and not file.link} == set(OLD_FILES)
    assert (plan.stops, plan.reload) == ([OLD_TIMER], "if-safe") and SCRIPT in plan.files
    assert host.plan().is_empty


def test_a_host_whose_timer_was_masked_still_gets_its_nodes_at_boot(host):
    mask(with_timer(host), OLD_TIMER)
    plan = host.write_plan()
    assert plan.files[f"{UNITS}/{OLD_SERVICE}"].after is None and plan.files[SCRIPT].after
    assert f"{UNITS}/{OLD_TIMER}" not in plan.files


@pytest.mark.parametrize(
    ("systemd", "runc", "evidence"),
    [
        (252, "1.1.2", None),
        (252, "1.1.3", "runc 1.1.3"),
        (240, "1.1.6", "runc 1.1.6"),
        (240, "1.1.7", None),
        (255, "1.1.12", None),
        (239, "1.3.0", "systemd 239"),
        (239, "", "systemd 239"),
    ],
)
def test_char_links_are_made_only_where_runc_or_systemd_needs_them(host, systemd, runc, evidence):
    host.systemd, host.runc = systemd, {"/usr/sbin/runc": "1.2.0", "/opt/runc": runc}
    plan = without_char_links(host).plan(only=LINKS)
    found = [finding.evidence for finding in plan.findings if finding.rule == LINKS]
    assert [evidence in text for text in found] == ([True] if evidence else [])
    assert bool(plan.devices) == bool(plan.files) == bool(evidence)


def test_the_cgroupfs_driver_needs_no_char_links(host):
    without_char_links(host).live["handlers"]["runc"]["systemd_cgroup"] = False
    host.systemd = 239
    assert LINKS not in host.rules()


@pytest.mark.parametrize(
    ("setting", "has_crun", "is_needed"),
    [
        ("", False, True),
        ("", True, False),
        ('runtime = "runc"', True, True),
        ('cgroup_manager = "cgroupfs"', False, False),
    ],
)
def test_podman_needs_char_links_only_with_systemd_and_that_runc(host, setting, has_crun, is_needed):
    host.program("/usr/bin/podman").write("/etc/containers/containers.conf", f"[engine]\n{setting}\n")
    if has_crun:
        host.program("/usr/bin/crun")
    host.driver["devices"] = device_nodes(char_link="absent")
    assert (LINKS in host.rules()) == is_needed


def test_a_runc_of_unknown_version_is_neither_a_fault_nor_a_pass(host):
    host.runc = {"/opt/runc": ""}
    plan = without_char_links(host).plan()
    assert not plan.devices
    assert [skipped.reason for skipped in plan.not_checked if skipped.rule == LINKS] == [
        "/opt/runc does not report its version"
    ]


def test_the_script_stops_making_char_links_only_once_they_are_known_to_be_needless(host):
    assert "char_links=true" in without_char_links(host).write_plan(only=LINKS).files[SCRIPT].after
    host.driver["devices"], host.runc = device_nodes(), {"/usr/sbin/runc": ""}
    assert SCRIPT not in host.plan().files
    host.runc = {"/usr/sbin/runc": "1.1.12"}
    assert "char_links=false" in host.plan().files[SCRIPT].after


def test_missing_nodes_bring_no_char_links_that_nothing_needs(driver_container):
    plan = driver_container.plan()
    assert set(plan.devices) == {"/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm"}
