import pytest

from gpunode.runtimes.devices import SCRIPT, SERVICE, UNITS
from tests.support.docker import docker
from tests.support.hosts import TOOLKIT_CONFIG, device_nodes

ROOT = "/run/nvidia/driver"


@pytest.fixture
def driver_container(host):
    host.driver["devices"] = device_nodes("absent", "absent", ROOT)
    return host.write(TOOLKIT_CONFIG, f'[nvidia-container-cli]\nroot = "{ROOT}"\n')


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


def test_the_report_names_the_operator_setting(driver_container):
    assert f"hostPaths.driverInstallDir={ROOT}" in driver_container.finding("device-nodes-missing").remedy


def test_no_major_is_stored(driver_container):
    plan = driver_container.plan(device_nodes="node")
    assert f'"{SCRIPT}" "node" "{ROOT}"' in plan.files[f"{UNITS}/{SERVICE}"].after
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
    driver_container.state["reload_would_cut_off"] = at_risk
    plan = driver_container.plan(allow=allow)
    assert (plan.reload, driver_container.report(allow=allow).owed) == (reload, owed)
    assert "/dev/nvidiactl" in plan.devices


def test_a_reboot_settles_an_owed_reload(host):
    host.state["journal"] = {"owed_reload": "boot-1"}
    assert host.plan().reload == "if-safe"
    host.state["boot_id"] = "boot-2"
    assert host.plan().is_empty


def test_a_masked_unit_stays_masked(driver_container):
    driver_container.path(UNITS).mkdir(parents=True)
    driver_container.path(f"{UNITS}/{SERVICE}").symlink_to("/dev/null")
    plan = driver_container.plan()
    assert plan.devices and not plan.files


def test_the_unit_of_a_plain_node_stays_as_the_first_release_wrote_it(driver_container):
    def unit():
        return driver_container.plan().files[f"{UNITS}/{SERVICE}"].after

    plain = "\nBefore=containerd.service k3s.service k3s-agent.service kubelet.service"
    assert f"{plain}\n" in unit()
    docker(driver_container)
    assert f"{plain} docker.service\n" in unit()
