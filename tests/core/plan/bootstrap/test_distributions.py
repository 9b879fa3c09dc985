"""What the distributions' real packages do that a plain model of packages does not."""

import re

import pytest

from gpunode.model import distributions
from gpunode.onhost.collect import base_sources
from gpunode.onhost.system.tree import Tree
from gpunode.plan.bootstrap.actions import (
    Fetch,
    Install,
    MoveAside,
    PutFile,
    Reboot,
    Refresh,
    RunCommand,
    Service,
)
from gpunode.plan.bootstrap.driver import present as driver_present
from tests.support.bare import B200, NEW, NEWEST, OLD, PERSISTENCED, RELEASE, BareHost
from tests.support.kernels import NEWER
from tests.support.project import PROJECT

MATCHED = "kernel-devel-matched"
PAGE = PROJECT / "docs/bootstrap-drivers.md"


@pytest.fixture
def ubuntu(tmp_path):
    return BareHost(tmp_path, "ubuntu", "24.04")


@pytest.fixture
def rocky(tmp_path):
    return BareHost(tmp_path, "rocky", "9.6")


def test_dkms_brings_no_half_of_a_newer_kernel(rocky):
    rocky.upstream[MATCHED] = [rocky.headers[1], "6.1.0-99"]
    assert rocky.bootstrap() == []
    assert {(MATCHED, rocky.headers[1]), ("dkms", "")} <= set(rocky.did(Install)[0].versions)


def test_headers_alone_do_not_do_where_dkms_would_bring_that_half(rocky):
    rocky.write(f"/lib/modules/{RELEASE}/build/Makefile", "").upstream[MATCHED] = ["6.1.0-99"]
    assert "Upgrade the kernel package" in rocky.bootstrap()[0]
    assert not rocky.did(Install)


@pytest.mark.parametrize("mirror", [None, "https://mirror.example/cuda"])
def test_epel_is_added_for_dkms_unless_the_site_has_mirrors(rocky, mirror):
    del rocky.upstream["dkms"]
    rocky.upstream["epel-release"] = ["9-10.el9"]
    blockers = rocky.bootstrap(driver_repo=mirror)
    assert ("epel-release" in rocky.packages) == rocky.driver["loaded"] == (not mirror)
    assert ("Set gpu_epel_repo" in "".join(blockers)) == bool(mirror)


def test_rhel_is_told_of_epel_although_its_own_lists_cannot_be_read(tmp_path):
    host = BareHost(tmp_path, "rhel", "8.10")
    del host.upstream["dkms"]
    host.base["are_offers_whole"] = False
    assert "Set gpu_epel_repo" in host.bootstrap()[0]


@pytest.mark.parametrize(
    ("id", "version", "machine", "fingerprint"),
    [("rhel", "8", "aarch64", "2F86D6A1"), ("rocky", "9", "x86_64", "3228467C")],
)
def test_dkms_alone_is_taken_from_the_epel_that_is_set(tmp_path, id, version, machine, fingerprint):
    host, mirror = BareHost(tmp_path, id, version, machine), "https://mirror.example/epel"
    del host.upstream["dkms"]
    host.upstream["epel-release"] = ["9-10.el9"]
    assert host.bootstrap(epel_repo=mirror) == []
    assert host.driver["loaded"] and "epel-release" not in host.packages
    key, lines = host.did(Fetch)[-1], host.read("/etc/yum.repos.d/gpunode-epel.repo").splitlines()
    assert (key.source, key.fingerprints[0][-8:]) == (f"{mirror}/RPM-GPG-KEY-EPEL-{version}", fingerprint)
    assert {f"baseurl={mirror}/{version}/Everything/{machine}", "gpgcheck=1", "includepkgs=dkms"} <= set(
        lines
    )


def test_mirrors_that_have_both_moved_are_rewritten_before_one_refresh(rocky):
    del rocky.upstream["dkms"]
    rocky.bootstrap(epel_repo="https://old.example/epel", driver_repo="https://old.example/cuda")
    moved = {"epel_repo": "https://new.example/epel", "driver_repo": "https://new.example/cuda"}
    actions = rocky.stages(driver_version=595, **moved)[1].actions
    assert ["new.example" in action.text for action in actions if isinstance(action, PutFile)] == [True, True]
    assert [action for action in actions if isinstance(action, Refresh)] == [actions[-1]]


def test_epel_is_not_added_where_dkms_is_on_offer(rocky):
    assert rocky.bootstrap(epel_repo="https://mirror.example/epel") == []
    assert not rocky.path("/etc/yum.repos.d/gpunode-epel.repo").exists()


def test_zyppers_index_is_read_in_place_of_a_list_that_is_too_large(tmp_path):
    host = BareHost(tmp_path, "sles", "15.6").write("/etc/zypp/repos.d/a.repo", "[a]\nbaseurl=http://a\n")
    host.write("/var/cache/zypp/raw/a/repodata/0-primary.xml.gz", "unreadable")
    rows = [
        "dkms\t3-1\tnoarch",
        "nvidia-x\t1-1\ti586",
        "srcpackage:nvidia-x\t2-1\tnoarch",
        "nvidia-x\t3:4-1\tx86_64",
    ]
    host.write("/var/cache/zypp/solv/a/solv.idx", "\n".join(rows) + "\n")
    found = base_sources.describe(Tree(str(tmp_path)), "zypper", "x86_64")
    assert (found["offered"], found["are_offers_whole"]) == ({"dkms": ["3-1"], "nvidia-x": ["3:4-1"]}, True)


def test_the_emptied_packages_of_an_ended_branch_are_not_on_offer(ubuntu):
    ubuntu.write(
        "/var/lib/apt/lists/a_Packages",
        "Package: nvidia-utils-570-server\nVersion: 570.211.01-0ubuntu1\nDepends: nvidia-utils-580-server\n\n"
        "Package: nvidia-dkms-580-server\nVersion: 580.1-1\nDepends: dkms, nvidia-kernel-source-580-server\n",
    )
    assert ubuntu.node().snapshot.system.offered == {"nvidia-dkms-580-server": ["580.1-1"]}


def test_packages_that_have_brought_another_driver_are_no_success(ubuntu):
    ubuntu.bootstrap(driver_version=570)
    ubuntu.has_driver(NEW).load()
    assert f"the driver libraries are version {NEW}" in ubuntu.bootstrap(driver_version=570)[0]


def test_ubuntus_held_packages_of_the_other_kind_go(ubuntu):
    ubuntu.packages["nvidia-kernel-source-580-server-open"] = f"{NEW}-1"
    ubuntu.bootstrap()
    assert ubuntu.bootstrap(driver_modules="proprietary") == []
    assert not [name for name in ubuntu.packages if name.endswith("-open")]


def test_ubuntus_desktop_driver_is_replaced_and_not_moved(ubuntu):
    desktop = ["nvidia-driver-580-open", "nvidia-utils-580", "libnvidia-compute-580:i386", "nvidia-dkms-open"]
    others = {
        "nvidia-settings": "510.47.03-0ubuntu4",
        "linux-modules-nvidia-fs-6.8.0-1025-nvidia": "6.8.0-1025.28",
    }
    ubuntu.has_driver("580.65.06").load().packages.update(dict.fromkeys(desktop, "580.65.06-1"), **others)
    ubuntu.publish(NEW, "nvidia-driver-580-open nvidia-utils-580 libnvidia-compute-580 nvidia-dkms-open")
    assert ubuntu.bootstrap(driver_version=NEW) == []
    assert list(ubuntu.did(Install)[0].replaces) == desktop
    assert not set(desktop) & set(ubuntu.packages)


def test_a_kernel_without_signed_modules_gets_dkms_and_keeps_it(ubuntu):
    assert "mokutil --import" in ubuntu.secure_boot().bootstrap()[0]
    assert ubuntu.write("/sys/firmware/efi/mok-variables/MokListRT", "CERT").bootstrap() == []
    ubuntu.upstream["linux-modules-nvidia-580-server-open-amd64"] = ["6.1.0-41.1"]
    ubuntu._do_refresh(None)
    assert not any(stage.actions for stage in ubuntu.stages())


def test_a_static_persistenced_is_left_to_udev(ubuntu):
    ubuntu.base["static_units"] = [PERSISTENCED]
    assert (ubuntu.bootstrap(), ubuntu.did(Service)) == ([], [])


def test_a_service_that_failed_before_the_driver_was_loaded_is_started_after_it(tmp_path):
    host = BareHost(tmp_path)
    host.state_of_new_units = "failed"
    assert (host.bootstrap(), host.units[PERSISTENCED]["active"]) == ([], "active")


def test_opencl_does_not_make_a_driver_an_open_one(tmp_path):
    host = BareHost(tmp_path).has_driver(OLD, is_open=False)
    host.packages["nvidia-opencl-icd"] = f"{OLD}-1"
    assert driver_present.stays(host.node(driver_modules="proprietary"))


def test_an_upgrade_serves_the_kernel_that_the_reboot_would_start(tmp_path):
    host = BareHost(tmp_path)
    host.bootstrap()
    host.built(NEWER, names=()).driver["nvml"] = {"gpus": []}
    before = list(host.done)
    blocker = host.bootstrap(driver_version=595)[0]
    assert f"linux-headers-{NEWER}, the headers of the kernel that the reboot would start" in blocker
    assert host.done == before
    host.write(f"/lib/modules/{NEWER}/build/Makefile", "")
    assert (host.bootstrap(driver_version=595), host.driver["module_version"]) == ([], NEWEST)
    build = next(run for run in host.did(RunCommand) if run.argv == ("dkms", "autoinstall", "-k", NEWER))
    assert host.done.index(build) < host.done.index(host.did(Reboot)[0])


def test_our_source_gives_way_to_a_later_one_of_cuda_keyring(tmp_path):
    host = BareHost(tmp_path)
    host.bootstrap()
    ours = "/etc/apt/sources.list.d/gpunode-driver.list"
    host.write("/etc/apt/sources.list.d/cuda.list", host.read(ours).replace("gpunode-driver.asc", "cuda.gpg"))
    assert host.stages(driver_version=595)[1].actions[0] == MoveAside(ours, f"{ours}.gpunode.disabled")


def test_ubuntus_nvlsm_is_called_unconfirmed(ubuntu):
    bridge = "0000:00:05.0"
    ubuntu.gpu(B200).device(bridge, 0x15B3, 0x020700, 0x1021)
    ubuntu.write(f"/sys/bus/pci/devices/{bridge}/vpd", "SW_MNG")
    assert "nvlsm" in ubuntu.stages()[1].notices[0]


def test_the_page_has_the_branches_and_keys_of_nvidias_repositories():
    page = PAGE.read_text()
    for distribution in distributions.DISTRIBUTIONS:
        if key := distribution.cuda_key:
            branches = rf"from {distribution.first_branch} \| {distribution.default_branch} "
            assert re.search(rf"`{distribution.cuda_directory}`[^|]* {branches}", page)
            assert re.search(rf"`{key.file}` .* `{key.fingerprint}`", page)
