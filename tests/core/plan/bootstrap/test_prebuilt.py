"""Red Hat's and AlmaLinux's signed modules, under Secure Boot."""

import pytest

from gpunode.plan.bootstrap.actions import Install
from tests.support.bare import NEW, NEWEST, OLD, RELEASE, V100, BareHost
from tests.support.kernels import NEWER

ALMAS, ITS_REPOSITORY, DKMS = "kmod-nvidia-open", "almalinux-release-nvidia-driver", "kmod-nvidia-open-dkms"
ENROLLED = "/sys/firmware/efi/mok-variables/MokListRT"
KERNEL = {"kernel", "kernel-core", "kernel-modules", "kernel-modules-core"}


def red_hats(release, kernel=RELEASE):
    return f"kmod-nvidia-open-{release}-{kernel}"


def secure(root, id):
    host = BareHost(root, id, "9.8").secure_boot()
    host.packages.update(dict.fromkeys([*KERNEL, "kernel-tools"], "5.14.0-687.el9_8"))
    return host


@pytest.fixture
def rhel(tmp_path):
    host = secure(tmp_path, "rhel")
    for release in (NEW, NEWEST):
        host.publish(release, red_hats(release))
    return host


@pytest.fixture
def alma(tmp_path):
    host = secure(tmp_path, "almalinux")
    host.upstream[ITS_REPOSITORY] = ["9-5.el9"]
    return host


def test_rhel_gets_the_default_branch_for_its_kernel_which_is_then_held(rhel):
    assert rhel.bootstrap() == []
    assert (rhel.driver["module_version"], "dkms" in rhel.packages) == (NEW, False)
    assert rhel.held == {*KERNEL, red_hats(NEW), "nvidia-driver-cuda", "nvidia-persistenced"}
    assert rhel.did(Install)[0].excludes == ("kernel*",)
    assert not any(stage.actions for stage in rhel.stages())


def test_alma_gets_its_repository_and_the_newest_modules(alma):
    assert "AlmaLinux's NVIDIA repository has signed modules" in alma.stages()[0].notices[-1]
    assert alma.bootstrap() == []
    assert (alma.packages[ALMAS], alma.driver["module_version"]) == (f"{NEWEST}-1", NEWEST)
    assert "dkms" not in alma.packages and alma.held >= KERNEL


def test_a_newer_build_moves_no_host_until_the_version_is_raised(alma):
    alma.bootstrap(driver_version=580)
    assert (alma.bootstrap(), alma.driver["module_version"]) == ([], NEW)
    assert (alma.bootstrap(driver_version=595), alma.driver["module_version"]) == ([], NEWEST)


def test_an_upgrade_on_rhel_replaces_the_old_releases_package(rhel):
    rhel.bootstrap()
    assert (rhel.bootstrap(driver_version=595), rhel.driver["module_version"]) == ([], NEWEST)
    assert [name for name in rhel.packages if "kmod" in name] == [red_hats(NEWEST)]


def test_a_version_without_a_signed_build_is_a_blocker_once_one_runs(rhel):
    rhel.bootstrap()
    before = dict(rhel.packages)
    (blocker,) = rhel.bootstrap(driver_version=OLD)
    assert f"a version with signed modules: {NEW}, {NEWEST}." in blocker and rhel.packages == before


def test_a_build_for_another_kernel_is_not_taken(tmp_path):
    host = secure(tmp_path, "rhel").publish(NEW, red_hats(NEW, "5.14.0-999.1.1"))
    assert "enable Red Hat's Extensions repository" in host.stages()[0].notices[-1]
    assert "mokutil --import" in host.bootstrap()[0]
    assert DKMS in host.packages and not KERNEL & host.held


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        ("7.14.0-687.51.1.el9_8.x86_64", f"kmod-nvidia-open-{NEW}-7.14.0-687.51.1"),
        ("7.14.0-687.51.1.el9_8.aarch64+64k", f"kmod-64k-nvidia-open-{NEW}-7.14.0-687.51.1"),
    ],
)
def test_the_build_is_that_of_the_kernel_that_the_next_boot_starts(rhel, kernel, name):
    rhel.built(kernel, names=()).publish(NEW, name).bootstrap()
    assert [package for package in rhel.packages if "kmod" in package] == [name]


@pytest.mark.parametrize(
    "settings",
    [{"driver_source": "nvidia"}, {"driver_modules": "proprietary"}, {"driver_repo": "https://m.example/c"}],
)
def test_a_setting_keeps_almas_repository_out(alma, settings):
    assert "mokutil --import" in alma.bootstrap(**settings)[0]
    assert ITS_REPOSITORY not in alma.packages


def test_a_card_that_the_open_modules_do_not_drive_gets_dkms(alma):
    assert "mokutil --import" in alma.gpu(V100).bootstrap()[0]
    assert "kmod-nvidia-latest-dkms" in alma.packages and ITS_REPOSITORY not in alma.packages


def test_without_secure_boot_they_are_not_taken(tmp_path):
    host = BareHost(tmp_path, "almalinux", "9.8").publish(NEW, ALMAS)
    assert host.bootstrap() == []
    assert DKMS in host.packages and ALMAS not in host.packages


def test_they_give_way_to_dkms_only_with_an_enrolled_key(alma):
    alma.bootstrap()
    assert "cannot load" in alma.bootstrap(driver_source="nvidia")[0]
    enrol(alma)
    assert alma.bootstrap(driver_source="nvidia") == []
    assert DKMS in alma.packages and ALMAS not in alma.packages


def enrol(host):
    return host.write("/var/lib/dkms/mok.pub", "CERT").write(ENROLLED, "CERT")


def test_a_waiting_kernel_that_the_modules_do_not_fit_is_named(alma):
    (blocker,) = alma.built(NEWER, names=()).bootstrap()
    assert f"do not work with kernel {NEWER}" in blocker and not alma.held


@pytest.mark.parametrize(("first", "then", "moves"), [(595, 580, False), (580, 595, True)])
def test_among_several_kernels_almas_running_driver_only_moves_forward(alma, first, then, moves):
    alma.bootstrap(driver_version=first)
    before = dict(alma.build(NEWER).packages)
    blockers = alma.bootstrap(driver_version=then)
    assert (alma.packages != before, "may not work with" not in "".join(blockers)) == (moves, moves)


@pytest.mark.parametrize("is_enrolled", [True, False])
def test_an_installed_dkms_driver_stays_while_it_is_not_loaded(rhel, is_enrolled):
    (enrol(rhel) if is_enrolled else rhel).bootstrap(driver_source="nvidia", driver_version=OLD)
    rhel.driver["loaded"], before = False, dict(rhel.card("").packages)
    rhel.bootstrap()
    assert DKMS in before and rhel.packages == before


def test_a_change_to_dkms_that_was_never_made_is_forgotten(alma):
    alma.bootstrap()
    before = dict(enrol(alma).packages)
    assert "kernel stays held" in alma.stages(driver_source="nvidia")[1].notices[-1]
    alma.bootstrap(steps=1, driver_source="nvidia")
    assert "signed=no" in alma.read("/etc/gpunode/driver")
    assert (alma.bootstrap(), alma.packages) == ([], before)


@pytest.mark.parametrize(("version", "is_signed"), [(580, True), (570, False)])
def test_the_lists_are_read_before_a_foreign_driver_is_said_to_have_no_successor(rhel, version, is_signed):
    rhel.has_driver("575.57.08").load()
    blockers = rhel.bootstrap(driver_version=version)
    assert (red_hats(NEW) in rhel.packages, "cannot load" in "".join(blockers)) == (is_signed, not is_signed)
    assert DKMS not in rhel.packages


def test_a_new_kernel_that_has_the_module_needs_no_package(rhel):
    rhel.bootstrap()
    assert not any(stage.actions or stage.blockers for stage in rhel.build(NEWER).stages())


def test_a_build_for_a_new_kernel_replaces_nothing(rhel):
    rhel.bootstrap()
    rhel.built(NEWER, names=()).publish(NEW, red_hats(NEW, NEWER))._do_refresh(None)
    stage = rhel.stages()[1]
    assert (stage.actions[0].versions, stage.disruption) == (((red_hats(NEW, NEWER), f"{NEW}-1"),), "")
