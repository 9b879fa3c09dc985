"""The first three stages of a bootstrap, run to their end on made-up hosts."""

import pytest

from gpunode.model import distributions
from gpunode.model.snapshot.base import Base, Installed, PciDevice
from gpunode.onhost.collect import base_packages
from gpunode.onhost.system import tree
from gpunode.plan.bootstrap.actions import Fetch, Hold, Install, PutFile, Reboot, Refresh, Service
from gpunode.plan.bootstrap.driver import cards
from gpunode.plan.bootstrap.driver import kernel as driver_kernel
from gpunode.plan.bootstrap.driver.packages import PIN_FILE
from tests.support.bare import (
    B200,
    FABRIC,
    GH200,
    K80,
    NEW,
    NEWEST,
    OLD,
    PERSISTENCED,
    RELEASE,
    T4,
    V100,
    BareHost,
)
from tests.support.kernels import NEWER

SECOND = "0000:00:05.0"
GIB = 1 << 30


@pytest.fixture
def host(tmp_path):
    return BareHost(tmp_path)


def rebooted_with(host, release, **packages):
    host.has_driver(release).load().packages.update(packages)
    host.base["booted"] = host.clock
    return host


@pytest.mark.parametrize(
    ("id", "version", "architecture", "directory", "module", "release"),
    [
        ("ubuntu", "22.04", "x86_64", None, "nvidia-dkms-580-server-open", NEW),
        ("ubuntu", "24.04", "aarch64", None, "nvidia-dkms-580-server-open", NEW),
        ("ubuntu", "26.04", "x86_64", None, "nvidia-dkms-580-server-open", NEW),
        ("rhel", "10.1", "x86_64", "rhel10/x86_64/CDF6BA43", "kmod-nvidia-open-dkms", NEW),
        ("rocky", "10.0", "aarch64", "rhel10/sbsa/CDF6BA43", "kmod-nvidia-open-dkms", NEW),
        ("almalinux", "10.1", "x86_64", "rhel10/x86_64/CDF6BA43", "kmod-nvidia-open-dkms", NEW),
        ("ol", "9.7", "x86_64", "rhel9/x86_64/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("centos", "9", "x86_64", "rhel9/x86_64/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("centos", "10", "x86_64", "rhel10/x86_64/CDF6BA43", "kmod-nvidia-open-dkms", NEW),
        ("amzn", "2023", "aarch64", "amzn2023/sbsa/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("debian", "12", "x86_64", "debian12/x86_64/3bf863cc", "nvidia-kernel-open-dkms", NEW),
        ("debian", "13", "aarch64", "debian13/sbsa/8793F200", "nvidia-kernel-open-dkms", NEWEST),
        ("rhel", "8.10", "x86_64", "rhel8/x86_64/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("rhel", "9.6", "aarch64", "rhel9/sbsa/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("rocky", "8.10", "aarch64", "rhel8/sbsa/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("rocky", "9.4", "x86_64", "rhel9/x86_64/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("almalinux", "8.9", "x86_64", "rhel8/x86_64/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("almalinux", "9.5", "x86_64", "rhel9/x86_64/D42D0685", "kmod-nvidia-open-dkms", NEW),
        ("sles", "15.6", "aarch64", "sles15/sbsa/D42D0685", "nvidia-open-driver-G06", NEW),
        ("opensuse-leap", "15.6", "x86_64", "opensuse15/x86_64/D42D0685", "nvidia-open-driver-G06", NEW),
        ("opensuse-leap", "15.6", "aarch64", "sles15/sbsa/D42D0685", "nvidia-open-driver-G06", NEW),
    ],
)
def test_each_distribution_ends_with_a_held_driver(
    tmp_path, id, version, architecture, directory, module, release
):
    host = BareHost(tmp_path, id, version, architecture)
    assert host.bootstrap() == []
    keys = [fetch.source.partition("/repos/")[2] for fetch in host.did(Fetch)]
    assert keys == ([f"{directory}.pub"] if directory else [])
    assert host.driver["module_version"] == release
    assert host.packages[module] == f"{release}-1"
    assert host.held == {name for name in host.packages if "nvidia" in name}
    assert {"dkms", host.headers[0]} <= set(host.packages)
    assert host.units == {PERSISTENCED: {"active": "active", "enabled": True}}
    assert ("update-initramfs" if id in ("ubuntu", "debian") else "dracut") in host.ran()
    assert not host.did(Reboot)
    if host.manager == "apt":
        assert f"Pin: version {release}-*" in host.read(PIN_FILE)
    else:
        assert f'items+=" {driver_kernel.MODPROBE_FILE} "' in host.read(driver_kernel.DRACUT_FILE)


@pytest.mark.parametrize(
    ("system", "words"),
    [
        (
            ("ubuntu", "20.04"),
            "cannot install a driver on ubuntu 20.04. It can on Ubuntu 22.04, 24.04, ",
        ),
        (("linuxmint", "22.04"), "linuxmint"),
        (("rhel", "90"), "rhel 90"),
        (("debian", ""), "cannot install a driver on debian."),
        (("debian", "12", "ppc64le"), "ppc64le"),
    ],
)
def test_an_unknown_system_is_refused_before_any_change(tmp_path, system, words):
    host = BareHost(tmp_path, *system)
    assert words in host.bootstrap()[0]
    assert not host.done


@pytest.mark.parametrize("system", [("debian", "12"), ("rocky", "9")])
def test_a_run_that_stops_after_every_action_ends_like_a_whole_one(tmp_path, system):
    whole, broken = (BareHost(tmp_path / name, *system).gpu(T4, "nouveau") for name in "ab")
    whole.bootstrap()
    # A key is fetched again until its source is written.
    for steps in (1, whole.done.index(whole.did(Refresh)[0]), *[1] * len(whole.done)):
        broken.bootstrap(steps)
    assert set(broken.done) == set(whole.done)
    assert (broken.packages, broken.held, broken.units) == (whole.packages, whole.held, whole.units)
    assert len(broken.did(Reboot)) == len(whole.did(Reboot)) == 1
    assert broken.times[RELEASE] > broken.times[driver_kernel.MODPROBE_FILE] > 0


def test_nouveau_is_blocked_only_after_the_install(host):
    host.gpu(T4, "nouveau").bootstrap()
    (block,) = [put for put in host.did(PutFile) if "blacklist nouveau" in put.text]
    assert host.done.index(block) > host.done.index(host.did(Install)[0])
    assert "modprobe" not in host.ran()


def test_a_later_run_changes_nothing_although_more_is_on_offer(host):
    host.bootstrap()
    host.publish("580.200.01", "nvidia-driver-cuda nvidia-persistenced nvidia-kernel-open-dkms")._do_refresh(
        None
    )
    host.clock += 86400
    assert not any(stage.actions or stage.later for stage in host.stages())
    assert not any(stage.actions for stage in host.stages(driver_version=580))
    assert host.stages(driver_version="580.200.01")[1].disruption


@pytest.mark.parametrize("system", [("debian", "12"), ("ubuntu", "24.04"), ("rhel", "9"), ("sles", "15")])
def test_raising_the_version_upgrades_as_a_disruption(tmp_path, system):
    host = BareHost(tmp_path, *system)
    assert not host.stages(driver_version=570)[1].disruption
    host.bootstrap(driver_version=570)
    assert not any(stage.actions for stage in host.stages())
    host.clock += 86400
    _, driver, reboot = host.stages(driver_version=580)
    assert OLD in driver.disruption
    assert reboot.summary.startswith("A reboot is needed")
    assert host.bootstrap(driver_version=580) == []
    assert host.driver["module_version"] == NEW
    assert {host.packages[name] for name in host.packages if "nvidia" in name} == {f"{NEW}-1"}
    assert host.held == {name for name in host.packages if "nvidia" in name}
    assert len(host.did(Reboot)) == 1


def test_an_upgrade_moves_held_dependencies_and_drops_those_that_are_gone(host):
    host.packages.update(
        {"libcuda1": f"{OLD}-1", "libnvidia-gone": f"{OLD}-1", "libnvidia-container1": "1.19.1-1"}
    )
    host.bootstrap(driver_version=570)
    assert "libcuda1" in host.held
    host.bootstrap(driver_version=580)
    assert host.packages["libcuda1"] == f"{NEW}-1"
    assert host.did(Install)[-1].replaces == ("libnvidia-gone",)
    assert "libnvidia-container1" not in host.held
    assert f"Pin: version {NEW}-*" in host.read(PIN_FILE)


def test_other_modules_at_the_same_version_take_a_reboot(host):
    host.bootstrap()
    assert host.bootstrap(driver_modules="proprietary") == []
    assert host.did(Install)[-1].replaces == ("nvidia-kernel-open-dkms",)
    assert len(host.did(Reboot)) == 1
    assert not any(stage.actions for stage in host.stages())


@pytest.mark.parametrize("settings", [{}, {"driver_version": 550}, {"driver_modules": "open"}])
def test_a_working_driver_stays_even_from_a_runfile(host, settings):
    rebooted_with(host, "550.54.15").program("/usr/bin/nvidia-uninstall")
    assert host.bootstrap(**settings) == []
    assert not host.done


def test_a_runfile_driver_is_not_overwritten(host):
    rebooted_with(host, "550.54.15").program("/usr/bin/nvidia-uninstall")
    assert "/usr/bin/nvidia-uninstall" in host.bootstrap(driver_version=580)[0]
    assert not host.done


def test_a_driver_upgraded_by_hand_is_not_taken_back(host):
    host.bootstrap()
    rebooted_with(host, NEWEST, **{"nvidia-driver-cuda": f"{NEWEST}-1"})
    assert host.stages()[1].summary == f"{NEWEST} is installed, and gpunode keeps it."
    assert (host.bootstrap(), host.read(PIN_FILE)) == ([], "")


def test_anothers_driver_gets_only_what_it_lacks_to_load(host):
    host.has_driver(OLD).built(RELEASE, names=()).gpu(T4, "nouveau").write(
        f"/var/lib/dkms/nvidia/{OLD}/source", ""
    )
    assert host.bootstrap() == []
    assert list(host.packages) == [host.headers[0]]
    assert host.driver["module_version"] == OLD
    assert not host.did(Hold)


def test_a_containers_driver_is_left_to_it(host):
    host.mode("cdi", '[nvidia-container-cli]\nroot = "/run/nvidia/driver"\n')
    assert host.bootstrap() == []
    assert "A container manages the driver" in host.bootstrap(driver_version=580)[0]
    assert not host.done


@pytest.mark.parametrize(
    ("device", "name"),
    [
        *[(K80, "Kepler or older"), (0x13F2, "Maxwell"), (0x15F8, "Pascal"), (0x17FD, "Maxwell")],
        *[(0x1B38, "Pascal"), (0x1DF6, "Volta"), (0x1E02, "Turing"), (0x2184, "Turing"), (0x20B0, "Ampere")],
        *[(0x2236, "Ampere"), (0x2330, "Hopper"), (GH200, "Grace Hopper"), (0x27B8, "Ada")],
        *[(0x28E0, "Ada"), (B200, "Blackwell"), (0x2E12, "GB10"), (0x2F04, "Blackwell")],
        *[(0x3182, "Blackwell Ultra or newer"), (0x4000, "Blackwell Ultra or newer")],
    ],
)
def test_generations(device, name):
    assert cards.generation(PciDevice(address="", device=device)).name == name


def test_one_volta_makes_the_modules_proprietary(host):
    assert host.gpu(V100, address=SECOND).bootstrap() == []
    assert "nvidia-kernel-dkms" in host.packages


@pytest.mark.parametrize(
    ("devices", "settings", "words"),
    [
        ((V100, B200), {}, f"(Volta, 10de:1db4), and only the open modules support GPU {SECOND} (Blackwell"),
        ((V100,), {"driver_modules": "open"}, "open kernel modules do not support"),
        ((GH200,), {"driver_modules": "proprietary"}, "proprietary kernel modules do not support"),
        ((V100,), {"driver_version": 595}, "580 or older"),
        ((B200,), {"driver_version": 535}, "570 or newer"),
        ((0x3182,), {"driver_version": 570}, "580 or newer"),
        ((K80,), {}, "No maintained driver branch"),
        ((T4,), {"driver_version": 550}, "or to 535"),
        ((T4,), {"driver_version": 580, "driver_source": "distribution"}, "only driver branch 535"),
    ],
)
def test_cards_and_settings_that_do_not_fit_are_named(host, devices, settings, words):
    for address, device in zip(("0000:00:04.0", SECOND), devices, strict=False):
        host.gpu(device, address=address)
    (blocker,) = host.bootstrap(**settings)
    assert words in blocker
    assert not host.done


def test_an_old_card_beside_a_new_one_is_only_named(host):
    assert "does not support the old GPU" in host.gpu(K80, "nouveau", SECOND).stages()[0].notices[0]
    assert host.bootstrap() == []
    assert host.driver["loaded"]


def test_debian_13_takes_its_own_driver_for_a_volta(tmp_path):
    host = BareHost(tmp_path, "debian", "13").gpu(V100)
    host.publish("550.163.01", "nvidia-driver nvidia-smi libcuda1 libnvidia-encode1 nvidia-kernel-dkms")
    assert "To accept the risk, set gpu_driver_version=550.163.01" in host.bootstrap()[0]
    assert host.bootstrap(driver_version="550.163.01") == []
    assert host.driver["module_version"] == "550.163.01"
    assert not host.did(Fetch)


def test_vfio_cards_are_not_taken_and_decide_nothing(host):
    assert host.gpu(V100, "vfio-pci", SECOND).bootstrap() == []
    assert "nvidia-kernel-open-dkms" in host.packages
    assert "softdep nvidia pre: vfio-pci" in host.read(driver_kernel.MODPROBE_FILE)
    assert "Every GPU is reserved" in host.gpu(T4, "vfio-pci").blockers()[0]


def test_all_blockers_come_together(host):
    host.gpu(V100).program("/usr/bin/nvidia-uninstall").write("/etc/modprobe.d/no.conf", "blacklist nvidia\n")
    host.base["space"] = {"/usr": {"filesystem": 1, "free": GIB}, "/boot": {"filesystem": 2, "free": 1}}
    text = "\n".join(host.blockers(driver_modules="open"))
    for words in (
        "blacklisted",
        ".run installer",
        "of /usr has",
        "old kernels",
        "open kernel modules do not",
    ):
        assert words in text


@pytest.mark.parametrize(("filesystem", "is_enough"), [(1, False), (2, True)])
def test_directories_on_one_filesystem_share_its_room(host, filesystem, is_enough):
    room = {"free": 2 * GIB, "filesystem": 1}
    host.base["space"] = {"/usr": room, "/var": {**room, "filesystem": filesystem}}
    assert (not host.blockers()) == is_enough


def test_a_finished_host_needs_no_room(host):
    host.bootstrap()
    host.base["space"] = {directory: {"filesystem": 1, "free": 0} for directory in ("/usr", "/boot")}
    assert not host.blockers()


@pytest.mark.parametrize(("device", "has_fabric"), [(0x22A3, True), (0x03EF, False)])
def test_fabric_manager_is_at_the_drivers_version(host, device, has_fabric):
    host.device("0000:07:00.0", 0x10DE, 0x068000, device)
    host.publish("580.200.01", "nvidia-driver-cuda nvidia-persistenced nvidia-kernel-open-dkms").bootstrap()
    assert host.driver["module_version"] == (NEW if has_fabric else "580.200.01")
    assert host.packages.get("nvidia-fabricmanager") == (f"{NEW}-1" if has_fabric else None)
    assert (Service(FABRIC) in host.done) == ("nvidia-fabricmanager" in host.held) == has_fabric


def test_the_switches_of_a_b200_are_found_behind_their_bridge(host):
    host.gpu(B200).device(SECOND, 0x15B3, 0x020700, 0x1021).write(
        f"/sys/bus/pci/devices/{SECOND}/vpd", "SW_MNG"
    )
    host.upstream["infiniband-diags"] = ["44.0-2"]
    assert "No repository has nvlsm" in host.bootstrap()[0]
    host.upstream["nvlsm"], host.clock = ["2025.06.5-1"], host.clock + 3600
    assert host.bootstrap() == []
    assert {"nvlsm", "nvidia-fabricmanager"} <= set(host.packages)


def test_what_no_repository_has_is_said_after_one_refresh(host):
    del host.upstream["dkms"], host.upstream[host.headers[0]]
    version, dkms, headers = host.bootstrap(driver_version="580.1.2")
    assert f"{OLD}, {NEW}, {NEWEST}" in version
    assert "No repository has dkms" in dkms
    assert f"linux-headers-{RELEASE}" in headers
    assert (len(host.did(Refresh)), host.did(Install)) == (1, [])


def test_names_are_unconfirmed_until_the_lists_have_them(host):
    assert "nvidia-kernel-open-dkms" in host.stages()[1].notices[0]
    host.bootstrap(steps=3)
    assert host.stages()[1].notices == ()


def test_ubuntu_gets_signed_modules_and_holds_their_kernel(tmp_path):
    host = BareHost(tmp_path, "ubuntu", "24.04").secure_boot()
    host.base["kernel"], host.packages["linux-image-virtual"] = "6.8.0-60-generic", "6.8.0-60.63"
    signed = "linux-modules-nvidia-580-server-open-generic"
    host.upstream[signed] = ["6.8.0-60.63"]
    assert host.bootstrap() == []
    assert {signed, "linux-image-virtual"} <= host.held & set(dict(host.did(Install)[0].versions))
    assert "dkms" not in host.packages


def test_suse_gets_the_version_that_is_signed(tmp_path):
    host = BareHost(tmp_path, "sles", "15.6").secure_boot()
    host.base["kernel"] = "6.4.0-150600.23.7-default"
    host.publish("580.200.01", "nvidia-compute-utils-G06 nvidia-persistenced nvidia-open-driver-G06")
    host.publish(f"{NEW}_k6.4.0_150600.23.7", "nvidia-open-driver-G06-signed-cuda-kmp-default")
    assert host.bootstrap() == []
    assert host.packages["nvidia-compute-utils-G06"] == f"{NEW}-1"


def test_a_key_that_is_not_enrolled_stops_the_run_without_a_reboot(host):
    assert "enrol" in host.secure_boot().gpu(T4, "nouveau").stages()[0].notices[-1]
    assert "mokutil --import /var/lib/dkms/mok.pub" in host.bootstrap()[0]
    assert (
        "confirmed at the next boot"
        in host.write("/sys/firmware/efi/efivars/MokNew-1", "..CERT").bootstrap()[0]
    )
    assert host.write("/sys/firmware/efi/mok-variables/MokListRT", "..OTHER").bootstrap()
    assert not host.did(Reboot)
    assert host.write("/sys/firmware/efi/mok-variables/MokListRT", "..CERT..").bootstrap() == []
    assert host.driver["loaded"]


def test_a_driver_that_runs_does_not_give_way_to_one_that_cannot_load(host):
    assert "cannot load" in rebooted_with(host, OLD).secure_boot().bootstrap(driver_version=580)[0]
    assert not host.done


def test_a_reboot_that_has_not_helped_is_not_repeated(host):
    host.gpu(T4, "nouveau").loads_nouveau = True
    for _ in range(2):
        (blocker,) = host.bootstrap()
        assert blocker.startswith("The installed driver is not loaded.")
        assert "nouveau is bound to GPU 0000:00:04.0" in blocker
    assert len(host.did(Reboot)) == 1


def test_a_failed_build_is_named_and_not_rebooted_for(host):
    host.gpu(T4, "nouveau").builds_fail = True
    assert f"/var/lib/dkms/nvidia/{NEW}/build/make.log" in host.bootstrap()[0]
    assert not host.did(Reboot)


def test_a_module_only_for_a_newer_kernel_takes_one_reboot(host):
    host.has_driver(NEW).built(RELEASE, names=()).build(NEWER)
    assert f"Set the boot loader to start kernel {NEWER}" in host.bootstrap()[0]
    assert len(host.did(Reboot)) == 1


def test_no_reboot_into_a_kernel_without_the_module(host):
    host.gpu(T4, "nouveau").built(NEWER, names=()).upstream[f"linux-headers-{NEWER}"] = ["1-1"]
    assert f"The next boot would start kernel {NEWER}" in host.bootstrap()[0]
    assert f"linux-headers-{NEWER}" in host.packages
    assert not host.did(Reboot)


@pytest.mark.parametrize(("age", "is_tried"), [(5, False), (500, True)])
def test_only_a_refusal_of_this_very_module_stops_modprobe(host, age, is_tried):
    host.has_driver(NEW).logs("NVRM: None of the NVIDIA devices were initialized.", age=age).clock += 60
    assert (not host.bootstrap()) == ("modprobe" in host.ran()) == is_tried


@pytest.mark.parametrize(
    ("system", "kernel", "image", "flavour", "headers"),
    [
        (
            ("debian", "12"),
            "6.1.0-41-cloud-amd64",
            "",
            "cloud-amd64",
            ("linux-headers-6.1.0-41-cloud-amd64", ""),
        ),
        (
            ("debian", "13"),
            "6.12.48+deb13-amd64",
            "amd64",
            "amd64",
            ("linux-headers-6.12.48+deb13-amd64", ""),
        ),
        (("ubuntu", "22.04"), "6.8.0-1-generic", "generic-hwe-22.04", "generic-hwe-22.04", None),
        (("ubuntu", "24.04"), "6.8.0-1021-aws", "generic", "aws", None),
        (("rhel", "9"), "5.14.0-503.el9_5.x86_64", "", None, ("kernel-devel", "5.14.0-503.el9_5")),
        (("rhel", "9"), "5.14.0-503.el9.aarch64+64k", "", None, ("kernel-64k-devel", "5.14.0-503.el9")),
        (
            ("sles", "15"),
            "6.4.0-150600.23.7-azure",
            "",
            "azure",
            ("kernel-azure-devel", "6.4.0-150600.23.7.1"),
        ),
    ],
)
def test_kernels_name_their_packages(system, kernel, image, flavour, headers):
    installed = {f"linux-image-{name}": Installed(version="1") for name in (image, kernel)}
    base = Base(distribution="", version="", architecture="", kernel=kernel, installed=installed)
    distribution = distributions.find(*system)
    assert flavour in (None, driver_kernel.flavour(base, distribution))
    assert headers in (None, driver_kernel.header_package(base, distribution, kernel))


def test_a_source_of_the_users_own_is_used_and_not_doubled(host):
    url = "https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64"
    host.write("/etc/apt/sources.list.d/cuda.sources", f"Types: deb\nURIs: {url}/\nSuites: /\nEnabled: no\n")
    assert isinstance(host.stages()[1].actions[0], Fetch)
    host.write("/etc/apt/sources.list.d/cuda.list", f"deb [signed-by=/k.gpg] http{url[5:]}/ /\n")
    assert host.bootstrap() == []
    assert not host.did(Fetch)


@pytest.mark.parametrize("system", [("debian", "12"), ("rhel", "9"), ("sles", "15")])
def test_a_mirrors_password_is_only_in_a_secret_file(tmp_path, system):
    host = BareHost(tmp_path, *system)
    settings = {"driver_repo": "https://me:hunter2@mirror.example/cuda"}
    assert host.bootstrap(**settings) == []
    (secret,) = [put for put in host.did(PutFile) if "hunter2" in put.text]
    assert (secret.is_secret, secret.mode) == (True, 0o600)
    assert "hunter2" not in repr(host.done) + host.node(**settings).snapshot.model_dump_json()


def test_a_half_configured_package_does_not_count(tmp_path):
    BareHost(tmp_path).write(
        "/var/lib/dpkg/status",
        "Package: a\nStatus: hold ok half-configured\nVersion: 1\n\n"
        "Package: b\nStatus: deinstall ok config-files\nVersion: 1\n",
    )
    found = base_packages.installed(tree.Tree(str(tmp_path)), "apt")
    assert found == {"a": {"version": "1", "is_held": True, "is_configured": False}}
