import pytest

from gpunode.model.gpu.fabric import ENABLING_LINK, SERVICE
from tests.support.gpus import alarms, items, mig, sound
from tests.support.hosts import device_nodes

FABRIC, PERSISTENCE = "fabric-manager-not-running", "persistence-off-timeout"
VENDOR = "/usr/lib/systemd/system"
WAITING, REGISTERED = {"state": 2, "status": 0}, {"state": 3, "status": 0}


@pytest.fixture(autouse=True)
def health(host):
    return sound(host)


def install(host, unit, command="/usr/bin/true", **state):
    host.write(f"{VENDOR}/{unit}", f"[Service]\nExecStart={command}\n")
    ask = host.request

    def with_state(request):
        reply = ask(request)
        reply["snapshot"]["units"][unit].update(state)
        return reply

    host.request = with_state


@pytest.fixture
def hgx(host, health):
    """Return an HGX host whose Fabric Manager has the right version but does not run."""
    host.driver["fabric"] = {"switches": 4, "manager_version": "550.1"}
    host.driver["nvml"]["cuda"] = {"code": 802}
    health["fabric"] = WAITING
    return host


def runs_well(host, health):
    host.driver["fabric"]["manager_runs"] = True
    host.driver["nvml"]["cuda"] = {"code": 0}
    health["fabric"] = REGISTERED


def test_without_nvswitches_even_a_failed_fabric_manager_is_no_fault(host):
    install(host, SERVICE, active="failed")
    assert alarms(host, FABRIC) == []


def test_a_stopped_one_is_started_and_enabled(hgx):
    install(hgx, SERVICE, active="inactive")
    plan, finding = hgx.plan(), hgx.finding(FABRIC)
    assert (finding.severity, finding.explains) == ("error", ("cuda-init-failed",))
    assert SERVICE in plan.starts and plan.files[ENABLING_LINK].link == f"{VENDOR}/{SERVICE}"


def test_an_a100_has_no_fabric_state_and_its_switches_are_enough(hgx, health):
    del health["fabric"], hgx.driver["nvml"]["cuda"]
    install(hgx, SERVICE, active="inactive")
    assert alarms(hgx, FABRIC) == ["error"]


def test_one_that_runs_must_be_enabled_too(hgx, health):
    runs_well(hgx, health)
    install(hgx, SERVICE, active="active", enabled=False)
    assert alarms(hgx, FABRIC) == ["warning"]
    assert ENABLING_LINK in hgx.plan().files and SERVICE not in hgx.plan().starts
    install(hgx, SERVICE, enabled=True)
    assert alarms(hgx, FABRIC) == []


def test_it_is_not_started_under_jobs_unasked(hgx, health):
    health["processes"] = [{"pid": 42, "name": "python"}]
    install(hgx, SERVICE, active="inactive")
    blocked_reason = hgx.finding(FABRIC).blocked_reason
    assert "python (pid 42)" in blocked_reason and "gpu_allow=disrupt" in blocked_reason


def test_one_that_has_failed_is_started_only_on_request(hgx):
    install(hgx, SERVICE, active="failed")
    assert f"gpu_fix={FABRIC}" in hgx.finding(FABRIC).blocked_reason
    assert SERVICE in hgx.plan(fix=[FABRIC]).starts


def test_another_version_has_no_fix_but_a_command(hgx):
    hgx.program("/usr/bin/apt-get").driver["fabric"]["manager_version"] = "550.10"
    install(hgx, SERVICE, active="inactive")
    finding = hgx.finding(FABRIC, fix=[FABRIC])
    assert "550.10" in finding.evidence and not finding.edits
    assert "apt-get install 'nvidia-fabricmanager=550.1-*'" in finding.remedy


@pytest.mark.parametrize("state", [WAITING, {"state": 3, "status": 999}])
def test_one_that_runs_and_has_not_registered_a_gpu_is_not_restarted(hgx, health, state):
    health["fabric"] = state
    install(hgx, SERVICE, active="active", enabled=True)
    finding = hgx.finding(FABRIC)
    assert "on GPU 1" in finding.evidence and (finding.severity, finding.edits) == ("error", ())


def test_a_driver_container_runs_its_own(hgx, health):
    hgx.driver["devices"] = device_nodes(root="/run/nvidia/driver")
    install(hgx, SERVICE, active="inactive")
    finding = hgx.finding(FABRIC)
    assert "driver pod" in finding.remedy and not finding.edits
    runs_well(hgx, health)
    assert alarms(hgx, FABRIC) == []


def test_a_fabric_without_switches_of_its_own(host, health):
    health["fabric"] = REGISTERED
    del host.driver["nvml"]["cuda"]
    assert alarms(host, FABRIC) == []
    health["fabric"] = WAITING
    assert alarms(host, FABRIC) == ["warning"]
    host.driver["nvml"]["cuda"] = {"code": 802}
    assert "mlx5_ib" in host.finding(FABRIC).remedy and alarms(host, FABRIC) == ["error"]
    host.driver["nvml"]["cuda"] = {"code": 0}
    assert alarms(host, FABRIC) == []


def test_a_gpu_in_mig_mode_need_not_register(host, health):
    health.update(fabric=WAITING, mig=mig(instances=7))
    del host.driver["nvml"]["cuda"]
    assert alarms(host, FABRIC) == []


def test_a_gpu_for_vgpus_registers_only_with_its_virtual_machine(hgx, health):
    runs_well(hgx, health)
    install(hgx, SERVICE, active="active", enabled=True)
    hgx.driver["nvml"]["cuda"] = {"skipped": "this host lends its GPUs to virtual machines"}
    health.update(fabric=WAITING, hosts_vgpus=True)
    assert alarms(hgx, FABRIC) == []


@pytest.mark.parametrize(
    ("state", "result", "words"),
    [
        (REGISTERED, "passed", "registered: 1 of 1"),
        (WAITING, "passed", "registered: 0 of 1"),
        ({"state": 3, "status": 3}, "passed", "registered: 0 of 1"),
        ({"state": 3, "status": 23}, "warning", "has failed on GPU 1"),
    ],
)
def test_cuda_that_works_does_not_prove_a_registration(host, health, state, result, words):
    health["fabric"] = state
    item = items(host.report())["fabric"]
    assert item.result == result and words in item.detail


def test_persistence_matters_more_the_slower_the_driver_is(host, health):
    host.driver["nvml"]["seconds"] = 12
    assert alarms(host, PERSISTENCE) == []
    health["persistent"] = False
    assert alarms(host, PERSISTENCE) == ["warning"]
    host.driver["nvml"]["seconds"] = 0.4
    assert alarms(host, PERSISTENCE) == ["advice"]
    error = "nvidia-container-cli: initialization error: driver rpc error: timed out"
    host.state["containers"] = [{"unit": "k3s.service", "handler": "nvidia", "error": error}]
    finding = host.finding(PERSISTENCE)
    assert (finding.severity, finding.explains) == ("error", ("container-without-gpu",))


def test_persistence_is_fixed_on_request_where_the_host_has_the_daemon(host, health):
    health["persistent"] = False
    host.program("/usr/bin/nvidia-smi")
    assert "not installed" in host.finding(PERSISTENCE, fix=[PERSISTENCE]).blocked_reason
    install(host, "nvidia-persistenced.service", "/usr/bin/nvidia-persistenced --no-persistence-mode")
    finding = host.finding(PERSISTENCE)
    assert "--no-persistence-mode" in finding.evidence and f"gpu_fix={PERSISTENCE}" in finding.blocked_reason
    unit = host.plan(fix=[PERSISTENCE]).files["/etc/systemd/system/gpunode-persistence.service"].after
    assert "-pm 1" in unit and "-pm 0" not in unit  # The first GPU had it on before.
    host.driver["devices"] = device_nodes(root="/run/nvidia/driver")
    assert not host.finding(PERSISTENCE, fix=[PERSISTENCE]).edits
