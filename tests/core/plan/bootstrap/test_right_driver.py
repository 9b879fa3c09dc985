"""The driver that suits a machine: vGPUs, Grace, the clouds' choices, and releases that are not safe."""

import pytest

from gpunode.plan.bootstrap.actions import Install, PutFile
from gpunode.plan.bootstrap.driver import advisories, options
from tests.support.bare import B200, FABRIC, GH200, NAMES, NEW, NEWEST, OLD, T4, V100, BareHost
from tests.support.kernels import CARD

A10G, L4, H100, GB200 = 0x2237, 0x27B8, 0x2330, 0x2941
VULNERABLE = "580.178.04"
FIRMWARE = {
    "aws": ("sys_vendor", "Amazon EC2"),
    "azure": ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),
    "hyper-v": ("sys_vendor", "Microsoft Corporation"),
}


@pytest.fixture
def host(tmp_path):
    return BareHost(tmp_path)


def with_subsystem(host, device, subsystem):
    directory = f"/sys/bus/pci/devices/{CARD}"
    host.gpu(device).write(f"{directory}/subsystem_vendor", "0x10de\n")
    return host.write(f"{directory}/subsystem_device", f"{subsystem:#06x}\n")


def in_cloud(host, cloud):
    name, mark = FIRMWARE[cloud]
    return host.write(f"/sys/class/dmi/id/{name}", f"{mark}\n")


def offering_only(host, *releases):
    host.upstream = {name: found for name, found in host.upstream.items() if "nvidia" not in name}
    for release in releases:
        host.publish(release, NAMES[host.distribution.family].replace("-B", f"-{release[:3]}"))
    return host


def options_on(host):
    lines = host.read(options.FILE).splitlines() if host.path(options.FILE).exists() else []
    return [line for line in lines if not line.startswith("#")]


def notices(host, **settings):
    return " ".join(host.stages(**settings)[1].notices)


@pytest.mark.parametrize(("device", "subsystem"), [(L4, 0x1733), (0x2236, 0x14BB), (V100, 0x124E)])
def test_a_vgpu_is_refused_the_ordinary_driver(host, device, subsystem):
    (blocker,) = with_subsystem(host, device, subsystem).bootstrap()
    assert "vGPU guest (GRID) driver" in blocker and CARD in blocker
    assert not host.done


def test_a_whole_card_of_the_same_kind_is_no_vgpu(host):
    assert with_subsystem(host, L4, 0x16CA).bootstrap() == []
    assert host.driver["loaded"]


def test_a_vgpu_keeps_its_guest_driver_unless_another_is_asked_for(host):
    with_subsystem(host, L4, 0x1733).has_driver(OLD).load()
    assert (host.bootstrap(), host.done) == ([], [])
    assert "GRID" in host.bootstrap(driver_version=580)[0]


@pytest.mark.parametrize(
    ("system", "imex"),
    [(("ubuntu", "24.04"), "nvidia-imex-580"), (("amzn", "2023"), "nvidia-imex")],
)
@pytest.mark.parametrize("card", [GH200, GB200])
def test_grace_gets_imex_and_the_driver_manages_its_memory(tmp_path, system, imex, card):
    host = BareHost(tmp_path, *system, "aarch64").gpu(card).publish(NEW, imex)
    assert host.bootstrap() == []
    assert (host.packages[imex], imex in host.held) == (f"{NEW}-1", True)
    assert options_on(host) == ["options nvidia NVreg_CoherentGPUMemoryMode=driver"]
    written = next(one for one in host.did(PutFile) if one.path == options.FILE)
    assert host.done.index(written) < host.done.index(host.did(Install)[-1])
    assert not any(stage.actions for stage in host.stages())


def test_imex_is_for_grace_alone(host):
    assert host.gpu(H100).publish(NEW, "nvidia-imex").bootstrap() == []
    assert ("nvidia-imex" in host.packages, options_on(host)) == (False, [])


def test_a_repository_without_imex_is_named_and_stops_nothing(host):
    assert host.gpu(GH200).bootstrap() == []
    assert f"No repository has nvidia-imex {NEW}" in notices(host)


def test_a_gb200_gets_no_fabric_manager(host):
    bridge = "0000:00:05.0"
    host.gpu(GB200).device(bridge, 0x15B3, 0x020700, 0x1021)
    assert host.write(f"/sys/bus/pci/devices/{bridge}/vpd", "SW_MNG").bootstrap() == []
    assert FABRIC not in host.units and "nvlsm" not in host.packages


@pytest.mark.parametrize("settings", [{"driver_version": 570}, {"mig": "1g.12gb"}])
def test_the_memory_mode_needs_580_and_no_mig(host, settings):
    assert (host.gpu(GH200).bootstrap(**settings), options_on(host)) == ([], [])


def test_an_upgrade_leaves_the_memory_mode_of_a_host_that_uses_mig(host):
    host.gpu(GH200).bootstrap(driver_version=570)
    mig = {"enabled": True, "enabled_after_reset": True, "instances": 1}
    host.driver["nvml"] = {"gpus": [{"index": 0, "health": {"mig": mig}}]}
    assert (host.bootstrap(driver_version=580), options_on(host)) == ([], [])


def test_an_old_card_is_told_only_of_the_branch_that_lacks_it(host):
    (blocker,) = host.gpu(V100).bootstrap(driver_version=620)
    assert "580 or older" in blocker


def test_the_users_own_memory_mode_wins(host):
    host.gpu(GH200).write(
        "/etc/modprobe.d/10-site.conf", "# options nvidia NVreg_CoherentGPUMemoryMode=numa\n"
    )
    assert (host.bootstrap(), len(options_on(host))) == ([], 1)
    host.write("/etc/modprobe.d/10-site.conf", "options nvidia NVreg_CoherentGPUMemoryMode=numa\n")
    assert (host.bootstrap(), options_on(host)) == ([], [])


def test_a_finished_host_gains_no_option_until_its_driver_changes(host):
    host.gpu(GH200).bootstrap()
    host.path(options.FILE).unlink()
    assert not any(stage.actions for stage in host.stages())
    assert (host.bootstrap(driver_version=595), len(options_on(host))) == ([], 1)


@pytest.mark.parametrize(
    ("cloud", "card", "module", "wanted"),
    [
        ("aws", T4, "nvidia-kernel-dkms", ["options nvidia NVreg_EnableGpuFirmware=0"]),
        ("aws", A10G, "nvidia-kernel-dkms", ["options nvidia NVreg_EnableGpuFirmware=0"]),
        ("aws", L4, "nvidia-kernel-open-dkms", []),
        ("aws", B200, "nvidia-kernel-open-dkms", []),
        ("azure", T4, "nvidia-kernel-dkms", []),
        ("azure", H100, "nvidia-kernel-open-dkms", []),
        ("hyper-v", T4, "nvidia-kernel-open-dkms", []),
    ],
)
def test_a_cloud_gets_the_modules_of_its_own_images(host, cloud, card, module, wanted):
    assert in_cloud(host, cloud).gpu(card).bootstrap() == []
    assert ([name for name in host.packages if name.endswith("-dkms")], options_on(host)) == (
        [module],
        wanted,
    )


def test_the_open_modules_keep_the_firmware_that_they_need(host):
    in_cloud(host, "aws").bootstrap()
    assert (host.bootstrap(driver_modules="open"), options_on(host)) == ([], [])


def test_a_host_that_has_the_open_modules_is_not_moved_to_the_clouds_choice(host):
    host.bootstrap()
    assert not any(stage.actions for stage in in_cloud(host, "aws").stages())


def test_signed_modules_go_before_the_clouds_choice(tmp_path):
    host = in_cloud(BareHost(tmp_path, "sles", "15.6"), "aws").secure_boot()
    assert "signed open kernel modules" in host.stages()[1].summary


def test_from_620_the_modules_are_open(host):
    in_cloud(host, "aws").publish("620.70.10", NAMES["debian"]).bootstrap()
    assert "no proprietary" in host.bootstrap(driver_version=620, driver_modules="proprietary")[0]
    assert (host.bootstrap(driver_version=620), options_on(host)) == ([], [])
    assert "nvidia-kernel-open-dkms" in host.packages


@pytest.mark.parametrize("settings", [{}, {"driver_version": 580}])
def test_no_default_takes_a_vulnerable_driver(host, settings):
    (blocker,) = offering_only(host, VULNERABLE).bootstrap(**settings)
    assert "CVE-2026-65152" in blocker and f"set gpu_driver_version={VULNERABLE}" in blocker
    assert not host.packages


def test_a_vulnerable_driver_that_is_asked_for_is_installed_and_stays_with_a_notice(host):
    assert offering_only(host, VULNERABLE).bootstrap(driver_version=VULNERABLE) == []
    assert host.bootstrap() == []
    assert host.driver["module_version"] == VULNERABLE and "CVE-2026-65152" in notices(host)


@pytest.mark.parametrize(
    ("release", "is_safe"),
    [
        (NEW, True),
        (NEWEST, True),
        ("630.10", True),
        ("580.196.07", False),
        (OLD, False),
        ("615.71.09", False),
    ],
)
def test_a_release_is_safe_from_its_branchs_latest_fix_on(release, is_safe):
    assert (not advisories.vulnerability(release)) == is_safe


@pytest.mark.parametrize(
    ("card", "settings", "way_out"),
    [
        (T4, {"driver_source": "distribution", "driver_modules": "open"}, "gpu_driver_modules=proprietary"),
        (GH200, {"driver_version": 550}, "gpu_driver_source=nvidia and gpu_driver_version=595."),
        (T4, {"driver_version": "590.44.01"}, "gpu_driver_version=595"),
    ],
)
def test_open_modules_that_do_not_build_on_debian_13_are_refused(tmp_path, card, settings, way_out):
    host = BareHost(tmp_path, "debian", "13").gpu(card).publish("590.44.01", NAMES["debian"])
    host.publish("550.163.01", "nvidia-driver nvidia-smi libcuda1 libnvidia-encode1 nvidia-open-kernel-dkms")
    (blocker,) = host.bootstrap(**settings)
    assert "do not build for the current kernels of Debian 13" in blocker and way_out in blocker
    assert not host.packages
