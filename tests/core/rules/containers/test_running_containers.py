"""The rules about running containers, on made-up hosts."""

import pytest

from gpunode.model.edits import RELOAD, Disruption
from gpunode.model.gpu.cuda_requirement import may_be_met
from gpunode.report import build
from tests.support.containers import container, findings, not_checked, with_handler
from tests.support.hosts import RUNTIME, TOOLKIT_CONFIG, device_nodes

WITHOUT, LOST, TOO_OLD = (
    "running-container-without-gpu",
    "gpu-lost-on-cgroup-update",
    "driver-too-old-for-image",
)
UNDER_RUNC = {"handler": None, "toolkit": "", "libraries": {}}
HOOKED = {"has_legacy_hook": True, "has_nodes_in_spec": False}
ALL = ["/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm"]
NO_UVM = {"/dev/nvidiactl": (195, 255), "/dev/nvidia0": (195, 0)}
LEGACY = '[nvidia-container-runtime]\nmode = "legacy"\n'
CUDA_12_8 = "cuda>=12.8 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=550,driver<551"
CUDA_13 = CUDA_12_8.replace("12.8", "13.0")


@pytest.fixture
def host(host):
    return with_handler(host)


def toolkit_version(host, version):
    host.state["toolkit_install"] = {"releases": {RUNTIME: version}}


@pytest.mark.parametrize(
    ("details", "evidence", "remedy"),
    [
        (
            {**UNDER_RUNC, "devices": {}},
            "lacks /dev/nvidiactl, the GPU's device node and the driver's libraries",
            "gpu_default_runtime=true",
        ),
        (
            {**UNDER_RUNC, "grant": "devices"},
            "lacks the driver's libraries. It runs under a plain",
            "runtimeClassName",
        ),
        (
            {"devices": {}, "libraries": {}, "grant": "volume-mounts"},
            "ignored its request",
            "as-volume-mounts is true",
        ),
        (
            {"toolkit": "", "only_mounts_nodes": True, "denied": ALL},
            "Mounting a device node",
            "nvidia.com/gpu",
        ),
        ({"devices": NO_UVM}, "lacks /dev/nvidia-uvm.", "finding about /dev"),
        ({"devices": NO_UVM, "toolkit": ""}, "The CDI spec", "finding about CDI"),
        (
            {"devices": {**NO_UVM, "/dev/nvidia-uvm": (499, 0)}},
            "has major number 499",
            "`gpunode cluster recover default/train`",
        ),
        (
            {"libraries": {"libnvidia-ml": "535.2"}},
            "libraries of driver 535.2",
            "`gpunode cluster recover default/train`",
        ),
    ],
)
def test_a_granted_pod_is_named_with_what_it_lacks(host, details, evidence, remedy):
    container(host, "fine")
    container(host, **details)
    finding = host.finding(WITHOUT)
    assert (finding.severity, finding.edits) == ("error", ())
    assert finding.evidence.startswith("Container default/train/main was ")
    assert evidence in finding.evidence
    assert remedy in finding.remedy
    assert LOST not in host.rules()


@pytest.mark.parametrize(
    "details",
    [
        {},
        {**UNDER_RUNC, "own_libraries": ["libcuda"]},  # As on GKE.
        {"devices": NO_UVM, "libraries": {"libnvidia-ml": "550.1"}},  # It asked for `utility` alone.
        {"devices": NO_UVM, "has_all_devices": True},
        {
            "devices": {"/dev/nvidiactl": (195, 255), "/dev/nvidia0": (195, 3)},
            "libraries": {"libnvidia-ml": ""},
        },
        {
            "devices": {**NO_UVM, "/dev/nvidia1": (195, 1), "/dev/nvidia-uvm": (510, 0)},
            "denied": ["/dev/nvidia1"],
        },
        {
            "grant": "",
            "name": "kube-system/nvidia-device-plugin-daemonset-x/main",
            "devices": {},
            "libraries": {},
        },
        {"grant": "", "has_all_devices": True, "devices": {"/dev/nvidia-uvm": (499, 0)}},
    ],
)
def test_a_pod_that_has_what_it_needs_raises_no_alarm(host, details):
    container(host, **details)
    assert not host.rules() & {WITHOUT, LOST, TOO_OLD}


def test_the_hosts_own_mismatch_is_not_laid_on_its_containers(host):
    container(host)
    host.driver["module_version"] = "535.2"
    assert WITHOUT not in host.rules()


def test_pods_with_one_cause_share_a_finding_and_a_mere_wish_is_a_warning(host):
    for name, grant in (("a", "kubelet"), ("b", "kubelet"), ("c", "variable")):
        container(host, name, **UNDER_RUNC, devices={}, grant=grant)
    assert [
        (finding.severity, finding.evidence.partition(", but")[0]) for finding in findings(host, WITHOUT)
    ] == [
        ("error", "Each of the containers default/a/main, default/b/main was granted a GPU by the kubelet"),
        ("warning", "Container default/c/main names a GPU in NVIDIA_VISIBLE_DEVICES"),
    ]


def test_a_pod_is_given_a_runtime_class_where_the_default_must_not_change(host):
    container(host, **UNDER_RUNC, devices={})
    assert "runtimeClassName: nvidia" in host.finding(WITHOUT, default_runtime=False).remedy


def test_the_command_that_restarts_a_docker_container_names_it(host):
    container(host, name="docker/web", engine="docker", is_pod=False, grant="docker", devices=NO_UVM)
    assert "`docker restart web`" in host.finding(WITHOUT).remedy


def test_no_cgroups_is_told_from_a_loss_on_update(host):
    container(host, **HOOKED, denied=ALL)
    assert "legacy hook" in host.finding(LOST).evidence
    assert (host.finding(LOST).severity, findings(host, WITHOUT)) == ("error", [])
    host.write(TOOLKIT_CONFIG, "[nvidia-container-cli]\nno-cgroups = true\n")
    assert "no-cgroups = true" in host.finding(WITHOUT).evidence
    assert LOST not in host.rules()


def test_a_pod_that_got_gpus_only_by_its_image_is_a_warning_when_it_loses_them(host):
    container(host, **HOOKED, denied=ALL, grant="", handler="")
    assert host.finding(LOST).severity == "warning"


def test_those_that_a_reload_would_cut_off_are_named(host):
    container(host, "safe")
    host.state["reload_would_cut_off"] = [container(host)["scope"]]
    finding = host.finding(LOST)
    assert finding.severity == "warning"
    assert finding.evidence.startswith("Container default/train/main would lose its GPUs")
    assert "/dev/char" in finding.remedy


def test_what_cannot_be_seen_is_not_checked(host):
    container(host, **UNDER_RUNC, files_unknown="Permission denied", access_unknown="no bpf")
    assert not host.rules() & {WITHOUT, LOST}
    assert "default/train/main cannot be read: Permission denied" in not_checked(host)[WITHOUT]
    assert "default/train/main cannot be determined: no bpf" in not_checked(host)[LOST]
    host.state["gpu_containers"] = None
    assert {WITHOUT, LOST, TOO_OLD} <= not_checked(host).keys()


def test_legacy_mode_under_systemd_is_left_only_on_request(host):
    toolkit_version(host, "1.20.0")
    assert LOST not in host.rules()
    host.write(TOOLKIT_CONFIG, LEGACY)
    assert (host.finding(LOST).severity, host.finding(LOST).edits) == ("warning", ())
    pinned = {"nvidia-container-runtime.mode": "legacy"}
    assert "asks for legacy" in host.finding(LOST, fix=LOST, toolkit_config=pinned).blocked_reason
    host.driver["devices"] = device_nodes("link")
    assert "gpu_device_nodes=node" in host.finding(LOST, fix=LOST).blocked_reason
    host.driver["devices"] = device_nodes()
    host.write_plan(fix=LOST, only=LOST)
    assert host.read(TOOLKIT_CONFIG) == LEGACY.replace("legacy", "auto")


def test_an_old_toolkit_is_safe_with_cgroupfs_or_a_plugin_that_passes_the_nodes(host):
    toolkit_version(host, "1.17.8")
    assert "1.18 or later" in host.finding(LOST, fix=LOST).remedy
    assert not host.finding(LOST, fix=LOST).edits
    host.live["handlers"]["nvidia"]["systemd_cgroup"] = False
    assert LOST not in host.rules()
    host.live["handlers"]["nvidia"]["systemd_cgroup"] = True
    container(host, has_legacy_hook=True)
    assert LOST not in host.rules()


@pytest.mark.parametrize(
    ("victim", "was_named", "is_foreseen"), [(False, False, True), (True, False, False), (True, True, True)]
)
def test_only_a_container_that_a_change_disrupted_unannounced_stops_a_rollout(
    host, victim, was_named, is_foreseen
):
    container(host, "old", **UNDER_RUNC, devices={})
    container(host, "cut-off", denied=ALL)
    fine = container(host, "fine")
    host.driver["loaded"] = False  # So the plan has no finding about any of them.
    plan = host.plan()
    if was_named:
        plan.add([Disruption(RELOAD, "", (fine["name"],))])
    host.driver["loaded"] = True
    fine["denied"] = ALL * victim
    report = build.applied("host", plan, host.plan())
    assert (report.status, report.was_foreseen) == ("errors", is_foreseen)


@pytest.mark.parametrize(
    ("card", "details", "severity"),
    [
        ("T4", {"requirement": "cuda>=12.4"}, None),
        ("T4", {"requirement": "cuda>=13.0"}, "error"),
        ("T4", {"requirement": "cuda>=13.0", "skips_requirement": True}, "warning"),
        ("T4", {"requirement": "cuda>=13.0", "compat": "580.65"}, "advice"),
        ("T4", {"requirement": CUDA_13}, "warning"),
        ("T4", {"requirement": CUDA_13, "compat": "580.65"}, None),
        ("T4", {"requirement": CUDA_13, "files_unknown": "Permission denied"}, None),
        ("T4", {"requirement": CUDA_12_8}, None),
        ("T4", {"requirement": "cuda>=12.10"}, "advice"),
        ("T4", {"requirement": "cuda>=12.10", "skips_requirement": True}, None),
        ("T4", {"requirement": CUDA_12_8, "compat": "570.86"}, None),
        ("NVIDIA GeForce RTX 4090", {"requirement": CUDA_12_8}, "advice"),
        ("NVIDIA GeForce RTX 4090", {"requirement": CUDA_12_8, "compat": "570.86"}, "error"),
        ("NVIDIA GeForce RTX 4090", {"libraries": {"libcuda": "570.86"}}, "error"),
        ("NVIDIA GeForce RTX 4090", {"requirement": "cuda>=12.2", "compat": "535.1"}, "warning"),
    ],
)
def test_an_image_is_held_against_the_driver_and_the_card(host, card, details, severity):
    host.driver["nvml"]["gpus"][0]["name"] = card
    container(host, **details)
    assert [finding.severity for finding in findings(host, TOO_OLD)] == ([severity] if severity else [])


@pytest.mark.parametrize(
    ("card", "compat", "error"),
    [("T4", "570.86", ""), ("T4", "550.90", ""), ("T4", "535.1", "803"), ("TITAN RTX", "570.86", "804")],
)
def test_cuda_compat_on_the_host(host, card, compat, error):
    host.driver["nvml"]["gpus"][0]["name"] = card
    host.state["gpu_containers"]["host_compat"] = compat
    assert "".join(finding.breaks[-4:-1] for finding in findings(host, TOO_OLD)) == error


@pytest.mark.parametrize(
    ("expression", "is_met"),
    [
        ("", True),
        ("cuda=12.4.0", True),
        ("cuda>=12.10", False),
        ("cuda>=13 driver>=550,driver<551", True),
        ("cuda>=12,driver<550", False),
        ("BRAND=GeForceRTX,driver>550", True),
        ("brand!=geforce", False),
        ("cuda>=13 arch>=9.0", True),
    ],
)
def test_a_space_is_or_and_a_comma_is_and(expression, is_met):
    assert may_be_met(expression, {"cuda": "12.4", "driver": "550.163.01", "brand": "geforce"}) == is_met


def test_a_missing_video_capability_matters_only_to_a_command_that_uses_it(host):
    seen = container(host, **HOOKED)
    assert "video-capability-missing" not in host.rules()
    seen["runs_video_codec"] = True
    assert "compute,utility,video" in host.finding("video-capability-missing").remedy
    seen["libraries"]["libnvidia-encode"] = "550.1"
    assert "video-capability-missing" not in host.rules()


def test_a_mount_of_run_matters_only_under_an_old_hook(host):
    container(host, **HOOKED, mounts_host_run=True)
    assert "version" in not_checked(host)["host-run-mounted"]
    toolkit_version(host, "1.11.0")
    assert "default/train/main" in host.finding("host-run-mounted").evidence
    toolkit_version(host, "1.12.0")
    assert "host-run-mounted" not in host.rules()
