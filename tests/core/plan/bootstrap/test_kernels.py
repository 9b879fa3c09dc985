"""The kernel's packages on each distribution, and the upgrade of a kernel whose headers are gone."""

import pytest

from gpunode.model import distributions
from gpunode.model.snapshot.base import Base
from gpunode.plan.bootstrap import permission
from gpunode.plan.bootstrap.actions import Install
from gpunode.plan.bootstrap.driver import kernel as driver_kernel
from tests.support import bare
from tests.support.bare import OLD, BareHost

CURRENT = "6.1.0-99"
APT_UPGRADE = Install("apt", (("linux-image-amd64", ""), ("linux-headers-amd64", "")))


@pytest.fixture
def vaulted(tmp_path):
    """Rocky, whose repositories have only a later kernel."""
    host = BareHost(tmp_path, "rocky", "9.4")
    host.upstream.update({"kernel-devel": [CURRENT], "kernel": [CURRENT]})
    return host


def driver_stage(host, **settings):
    host.bootstrap(steps=4 if host.manager == "dnf" else 3, **settings)  # The repository, and its lists.
    return host.stages(**settings)[1]


@pytest.mark.parametrize(
    ("system", "kernel", "package"),
    [
        (("ol", "9"), "5.14.0-611.5.1.el9_7.x86_64", ("kernel-devel", "5.14.0-611.5.1.el9_7")),
        (("ol", "9"), "6.12.0-100.28.2.el9uek.x86_64", ("kernel-uek-devel", "6.12.0-100.28.2.el9uek")),
        (("ol", "9"), "6.12.0-0.20.20.el9uek.aarch64.64k", ("kernel-uek64k-devel", "6.12.0-0.20.20.el9uek")),
        (("amzn", "2023"), "6.1.158-178.288.amzn2023.x86_64", ("kernel-devel", "6.1.158-178.288.amzn2023")),
        (
            ("amzn", "2023"),
            "6.12.40-63.114.amzn2023.aarch64",
            ("kernel6.12-devel", "6.12.40-63.114.amzn2023"),
        ),
        (
            ("amzn", "2023"),
            "6.18.54-121.166.amzn2023.x86_64",
            ("kernel6.18-devel", "6.18.54-121.166.amzn2023"),
        ),
    ],
)
def test_headers_are_named_for_the_kind_of_kernel(system, kernel, package):
    base = Base(distribution="", version="", architecture="", kernel=kernel)
    assert driver_kernel.header_package(base, distributions.find(*system), kernel) == package


def test_amazon_linux_gets_the_drm_modules_and_no_epel(tmp_path, monkeypatch):
    monkeypatch.setattr(bare, "RELEASE", "6.18.54-121.166.amzn2023.x86_64")
    host, version = BareHost(tmp_path, "amzn", "2023"), "6.18.54-121.166.amzn2023"
    host.upstream.update({"kernel6.18-modules-extra": [version], "epel-release": ["9-1"]})
    assert host.bootstrap() == []
    assert host.packages["kernel6.18-modules-extra"] == host.packages["kernel6.18-devel"] == version
    assert "epel-release" not in host.packages


@pytest.mark.parametrize(
    ("kernel", "toolset"), [("6.12.0-100.el9uek.x86_64", "gcc-toolset-14"), ("5.14.0-611.el9_7.x86_64", None)]
)
def test_dkms_is_told_of_the_compiler_of_oracles_kernel(tmp_path, monkeypatch, kernel, toolset):
    monkeypatch.setattr(bare, "RELEASE", kernel)
    host = BareHost(tmp_path, "ol", "9.7")
    assert host.bootstrap() == []
    assert host.path(driver_kernel.DKMS_FILE).exists() == bool(toolset)
    assert not toolset or f'environment="/opt/rh/{toolset}/enable"' in host.read(driver_kernel.DKMS_FILE)


def test_ubuntu_26_gets_the_zstd_that_its_dkms_needs(tmp_path):
    host = BareHost(tmp_path, "ubuntu", "26.04")
    assert (host.bootstrap(), "zstd" in host.packages) == ([], True)


@pytest.mark.parametrize("are_offers_whole", [True, False])
def test_a_kernel_whose_headers_are_in_the_vault_is_upgraded(vaulted, are_offers_whole):
    vaulted.base["are_offers_whole"] = are_offers_whole
    stage = driver_stage(vaulted)
    assert stage.actions == (Install("dnf", (("kernel", CURRENT), ("kernel-devel", CURRENT))),)
    assert "the kernel is upgraded" in vaulted.stages()[2].summary


def test_the_upgrade_waits_for_permission_to_reboot_except_in_an_image(vaulted):
    stage = driver_stage(vaulted)
    assert "set gpu_allow=reboot" in permission.refusal(vaulted.node(), stage, is_controller=False)
    for settings in ({"allow": "reboot"}, {"image_gpus": "t4"}):
        assert permission.refusal(vaulted.node(**settings), stage, is_controller=False) is None


def test_a_held_kernel_is_not_upgraded(vaulted):
    vaulted.packages["kernel-core"] = vaulted.headers[1]
    vaulted.held.add("kernel-core")
    vaulted._lock()
    assert "after lifting any hold" in vaulted.bootstrap()[0]
    assert not vaulted.did(Install)


def test_no_kernel_is_upgraded_for_a_driver_that_cannot_be_had(vaulted):
    assert "Set gpu_driver_version to an available version" in vaulted.bootstrap(driver_version="580.1.2")[0]
    assert not vaulted.did(Install)


@pytest.mark.parametrize(
    "kernel", ["6.1.0-41.1_lustre.el9.x86_64", "6.1.0-1.custom.x86_64", "5.10.2-1.el9.x86_64"]
)
def test_a_custom_rpm_kernel_is_not_replaced(tmp_path, monkeypatch, kernel):
    monkeypatch.setattr(bare, "RELEASE", kernel)
    host = BareHost(tmp_path, "rocky", "9.4")
    host.upstream["kernel-devel"] = [CURRENT]
    assert "If you built the kernel yourself" in host.bootstrap()[0]


def test_an_older_kernel_on_offer_does_not_show_that_unread_lists_lack_the_headers(vaulted):
    vaulted.upstream["kernel-devel"], vaulted.base["are_offers_whole"] = ["6.1.0-1"], False
    assert vaulted.headers in driver_stage(vaulted).actions[1].versions


def test_on_a_kubelets_host_the_upgrade_needs_all_that_the_reboot_needs(vaulted, monkeypatch):
    stage = driver_stage(vaulted)
    monkeypatch.setattr(permission, "has_kubelet", lambda snapshot: True)
    assert "gpu_allow=disrupt,reboot" in permission.refusal(vaulted.node(), stage, is_controller=False)
    assert "disrupt" in permission.refusal(vaulted.node(allow="reboot"), stage, is_controller=False)


def old_debian(root):
    host = BareHost(root)
    host.packages.update({"linux-image-amd64": "6.1.41-1", f"linux-image-{bare.RELEASE}": "6.1.41-1"})
    host.upstream["linux-headers-amd64"] = [host.upstream.pop(host.headers[0])[0], "6.1.99-1"]
    return host


@pytest.mark.parametrize("has_driver", [False, True])
def test_debians_kernel_is_upgraded_through_its_metapackage(tmp_path, has_driver):
    host = old_debian(tmp_path)
    if has_driver:  # Someone else's, which an earlier upgrade has left unbuilt.
        host.has_driver(OLD).built(bare.RELEASE, names=()).write(f"/var/lib/dkms/nvidia/{OLD}/source", "")
    host._do_refresh(None)
    assert (host.stages()[1] if has_driver else driver_stage(host)).actions == (APT_UPGRADE,)


def test_an_interrupted_upgrade_goes_on(tmp_path):
    host = old_debian(tmp_path)
    driver_stage(host)
    installed = {name: {"version": "6.1.99-1", "is_configured": False} for name in host.packages}
    host.base["installed"] = installed
    assert host.stages()[1].actions == (APT_UPGRADE,)


@pytest.mark.parametrize("held", ["linux-amd64", "linux-headers-amd64", f"linux-image-{bare.RELEASE}"])
def test_any_hold_on_the_kernel_counts(tmp_path, held):
    host = old_debian(tmp_path)
    host.packages[held] = "6.1.41-1"
    host.held.add(held)
    assert "after lifting any hold" in host.bootstrap()[0]


def test_a_self_built_kernel_is_not_replaced_by_debians(tmp_path, monkeypatch):
    monkeypatch.setattr(bare, "RELEASE", "6.1.90")
    assert "If you built the kernel yourself" in old_debian(tmp_path).bootstrap()[0]


def test_oracle_needs_no_list_of_its_base_packages(tmp_path, monkeypatch):
    monkeypatch.setattr(bare, "RELEASE", "6.12.0-100.el9uek.x86_64")
    host = BareHost(tmp_path, "ol", "9.7")
    host.base["are_offers_whole"] = False
    del host.upstream["dkms"]
    assert host.bootstrap() == []
    assert [name for name in host.packages if name.startswith(("oracle", "kernel"))] == [
        "oracle-epel-release-el9",
        "kernel-uek-devel",
    ]


def test_oracle_keeps_to_the_kind_of_kernel_that_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(bare, "RELEASE", "5.14.0-611.el9_7.x86_64")
    host = BareHost(tmp_path, "ol", "9.7").gpu(bare.T4, "nouveau").built("6.12.0-100.el9uek.x86_64", names=())
    assert host.bootstrap() == []
    assert host.driver["loaded"] and not host.path(driver_kernel.DKMS_FILE).exists()


def test_amazons_next_kernel_gets_the_drm_modules_too(tmp_path, monkeypatch):
    monkeypatch.setattr(bare, "RELEASE", "6.1.150-1.amzn2023.x86_64")
    host, later = BareHost(tmp_path, "amzn", "2023"), "6.1.158-1.amzn2023"
    host.built(f"{later}.x86_64", names=())
    for name in ("kernel-devel", "kernel-modules-extra"):
        host.upstream[name].append(later)
    host.bootstrap()
    assert ("kernel-modules-extra", later) in host.did(Install)[0].versions
