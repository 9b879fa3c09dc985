"""Distributions that gpunode does not know, on which a driver must work already."""

import pytest

from gpunode.model.settings import Settings
from gpunode.plan.bootstrap import plan, probe
from gpunode.plan.bootstrap.actions import Install
from tests.support.bare import OLD, BareHost

SHELL = "architecture x86_64\nuser 0\nhas systemd\ngpu 0000:01:00.0 nvidia\nID fedora\nVERSION_ID 44\n"


@pytest.fixture
def mint(tmp_path):
    return BareHost(tmp_path, "linuxmint", "22.2")


def test_a_working_driver_stays_and_the_toolkit_follows(mint):
    preflight, driver, reboot, toolkit, _ = plan.stages(mint.has_driver(OLD).load().node())
    assert "does not know linuxmint 22.2" in preflight.notices[0]
    assert not any(stage.blockers or stage.actions for stage in (preflight, driver, reboot))
    assert driver.summary == f"{OLD} is installed, and gpunode keeps it."
    assert "cannot" not in toolkit.summary and not toolkit.blockers


def test_so_does_gpunodes_own_after_an_upgrade_to_an_unknown_release(tmp_path):
    host = BareHost(tmp_path)
    host.bootstrap()
    assert host.write("/etc/os-release", "ID=debian\n").bootstrap() == []


def test_a_driver_that_is_not_loaded_is_left_to_the_user(mint):
    assert "Install and load the driver yourself" in mint.has_driver(OLD).bootstrap()[0]
    assert not mint.done


def test_another_version_is_not_installed(mint):
    assert "unset them to keep a driver" in mint.has_driver(OLD).load().bootstrap(driver_version=580)[0]
    assert mint.bootstrap(driver_version=570) == []


def test_an_unknown_package_manager_is_refused(mint):
    mint.has_driver(OLD).load().path("/var/lib/dpkg/info/dpkg.list").unlink()
    mint.write("/var/lib/pacman/local/ALPM_DB_VERSION", "9")
    assert "which has no apt, dnf or zypper" in mint.bootstrap()[0]


@pytest.mark.parametrize(
    ("seen", "words"),
    [
        ("manager dnf\nhas driver", None),
        ("manager dnf", "cannot install a driver on fedora 44"),
        ("manager pacman\nhas driver", "no apt, dnf or zypper"),
        ("manager dnf\nmanager rpm-ostree\nhas driver", "ostree"),
    ],
)
def test_python_is_installed_only_where_the_rest_can_follow(seen, words):
    first = probe.stages(probe.parse(SHELL + seen), Settings())[0]
    assert [words in blocker.evidence for blocker in first.blockers] == [True] * bool(words)
    assert words or first.actions[-1] == Install("dnf", (("python3", ""),))
