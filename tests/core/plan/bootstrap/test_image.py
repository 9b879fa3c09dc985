"""The driver's stages on a builder, which has no GPU and is told the cards of its image."""

import shutil

import pytest

from gpunode.errors import SettingsError
from gpunode.model.gpu.device_units import SCRIPT
from gpunode.model.settings import Settings, parse_settings
from gpunode.plan.bootstrap import probe
from gpunode.plan.bootstrap.actions import Reboot
from gpunode.plan.bootstrap.driver import options, stage
from tests.support.bare import FABRIC, NEW, PERSISTENCED, RELEASE, BareHost
from tests.support.kernels import NEWER, KernelHost

RULE = "machine-image-not-ready"


@pytest.fixture
def builder(tmp_path):
    host = BareHost(tmp_path)
    shutil.rmtree(host.path("/sys/bus/pci/devices"))
    host.driver["pci_gpus"] = []
    return host


def findings(host, **settings):
    return {finding.rule: finding for finding in host.plan(**settings).findings}


def test_the_driver_is_built_and_enabled_but_not_loaded(builder):
    assert builder.bootstrap(image_gpus="t4") == []
    assert builder.packages["nvidia-kernel-open-dkms"] == f"{NEW}-1"
    assert builder.units == {PERSISTENCED: {"active": "inactive", "enabled": True}}
    assert "modprobe" not in builder.ran() and not builder.did(Reboot)
    assert not any(one.actions for one in builder.stages(image_gpus="t4"))


def test_one_driver_serves_all_the_cards(builder):
    assert "can load only one kind" in builder.bootstrap(image_gpus="v100,b200")[0]
    assert builder.bootstrap(image_gpus="t4,v100") == []
    assert "nvidia-kernel-dkms" in builder.packages


@pytest.mark.parametrize(("cards", "has_fabric"), [("l4,h100", True), ("10de:2331", False), ("gb200", False)])
def test_fabric_manager_is_for_the_cards_of_nvswitch_boards(builder, cards, has_fabric):
    assert builder.bootstrap(image_gpus=cards) == []
    assert (FABRIC in builder.units, builder.path(stage.FABRIC_CONDITION).exists()) == (
        has_fabric,
        has_fabric,
    )
    assert builder.path(options.FILE).exists() == (cards == "gb200")


def test_the_kernel_that_the_image_boots_must_have_the_module(builder):
    builder.built(NEWER, names=())
    assert f"linux-headers-{NEWER}" in builder.bootstrap(image_gpus="t4")[0]
    builder.write(f"/lib/modules/{NEWER}/build/Makefile", "")
    assert builder.bootstrap(image_gpus="t4") == []
    assert "nvidia.ko" in builder.read(f"/lib/modules/{NEWER}/modules.dep")


def test_a_failed_build_makes_no_image(builder):
    builder.builds_fail = True
    assert f"not built for the running kernel, {RELEASE}" in builder.bootstrap(image_gpus="t4")[0]


def test_a_builder_is_told_what_its_image_lacks_and_not_that_it_has_no_gpu(builder):
    assert not findings(builder, image_gpus="t4")[RULE].edits
    builder.bootstrap(image_gpus="t4")
    found = findings(builder, image_gpus="t4", driver_version=580, driver_modules="open")
    assert found[RULE].edits and not {"gpu-unavailable", "driver-version-differs"} & set(found)
    assert RULE not in findings(builder) and "gpu-unavailable" in findings(builder)


@pytest.mark.parametrize(("systemd", "links"), [(239, "true"), (252, "false")])
def test_an_old_systemd_gets_char_links_before_k3s_has_ever_run(tmp_path, systemd, links):
    host = KernelHost(tmp_path).unloaded()
    host.driver["pci_gpus"], host.live, host.runc, host.systemd = [], {"error": "no socket"}, {}, systemd
    assert f"\nchar_links={links}\n" in host.plan(image_gpus="t4").files[SCRIPT].after


def test_the_setting_hides_nothing_on_a_host_with_a_gpu(tmp_path):
    host = BareHost(tmp_path)
    assert "has an NVIDIA GPU of its own" in host.bootstrap(image_gpus="t4")[0]
    assert set(findings(host, image_gpus="t4")) == set(findings(host)) >= {"kernel-module-not-loaded"}


def test_a_builder_without_python_gets_it():
    seen = probe.parse("ID debian\nVERSION_ID 13\narchitecture x86_64\nuser 0\nhas systemd\n")
    assert "gpu_image_gpus" in probe.stages(seen, Settings())[0].blockers[0].remedy
    assert not probe.stages(seen, Settings.model_validate({"gpu_image_gpus": "t4"}))[0].blockers


@pytest.mark.parametrize(
    ("given", "cards"),
    [("T4, H100", ("t4", "h100")), (["RTX_PRO_6000", "10DE:2684"], ("rtx-pro-6000", "10de:2684")), ("", ())],
)
def test_cards_are_read_as_people_write_them(given, cards):
    assert parse_settings({"gpu_image_gpus": given}, ()).image_gpus == cards


@pytest.mark.parametrize("given", ["h1000", "2330", 2330, "8086:2330", True])
def test_another_word_is_refused_with_the_names(given):
    with pytest.raises(SettingsError, match=r"gpu_image_gpus: should list cards by name \(p4, "):
        parse_settings({"gpu_image_gpus": given}, ())
