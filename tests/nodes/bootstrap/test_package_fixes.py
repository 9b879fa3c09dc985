"""The fixes that change packages, one after the other, with real apt on the lab's repository."""

import pytest

from tests.support.nodes import blocked_reason, rules
from tests.support.proofs import alarms, fixed
from tests.support.software.toolkit import FOUR

pytestmark = pytest.mark.lab

DEBS = "/usr/lib/gpunode-lab/repositories/packages/toolkit/stable/deb/*"
OLD_LIST = "/etc/apt/sources.list.d/nvidia-docker.list"
OF_AN_OLD_TOOLKIT = {"toolkit-too-old-for-cgroup-v2", "toolkit-vulnerable", "toolkit-release-regression"}


def packages(bench):
    return set(bench.sh(f"dpkg-query -W -f '${{Status}} ${{Version}}\\n' {' '.join(FOUR)}").splitlines())


def test_an_absent_toolkit_and_then_an_old_one(boot):
    bench = boot("containerd-1.7", repositories=True)
    bench.sh("rm /usr/bin/nvidia-container-runtime*")
    code, report = bench.gpunode("apply", "-y")
    assert (code, rules(report)) == (2, ["toolkit-not-installed"])
    assert "--data gpu_allow=packages`" in blocked_reason(report)

    code, report = bench.gpunode("apply", "-y", allow="packages")
    assert code == 0 and "toolkit-not-installed" in fixed(report), report
    assert packages(bench) == {"hold ok installed 1.19.1-1"} and bench.lists_gpus()

    bench.sh(f"dpkg -i --force-all {DEBS}/libnvidia*_1.7.0-1_*.deb {DEBS}/nvidia*_1.17.4-1_*.deb")
    bench.sh(f"sed 's/.signed-by[^ ]* //' /etc/apt/sources.list.d/gpunode-toolkit.list >{OLD_LIST}")
    assert "Conflicting values" in bench.node.exec("apt-get", "update").stderr
    code, report = bench.gpunode("apply", "-y", allow="packages")
    assert code == 0 and fixed(report) >= OF_AN_OLD_TOOLKIT, report
    assert packages(bench) == {"hold ok installed 1.19.1-1"} and bench.lists_gpus()

    code, report = bench.gpunode("plan", toolkit_version="1.20.0")
    assert (code, rules(report, "warning")) == (2, ["toolkit-version-differs"]), report
    code, report = bench.gpunode("apply", "-y", allow="packages", toolkit_version="1.20.0")
    assert code == 0 and "toolkit-version-differs" in fixed(report), report
    assert packages(bench) == {"hold ok installed 1.20.0-1"}

    downloads = bench.node.downloads()
    code, report = bench.gpunode("apply", "-y", allow="packages", toolkit_version="1.20.0")
    assert (code, report["status"], alarms(report)) == (0, "healthy", [])
    assert bench.node.downloads() == downloads


@pytest.mark.extended
def test_a_release_that_the_repository_turns_out_to_lack_holds_up_no_other_fix(boot):
    bench = boot("containerd-1.7", repositories=True)
    bench.sh(f"dpkg -i --force-all {DEBS}/*_1.19.1-1_*.deb")
    code, report = bench.gpunode("apply", "-y", allow="packages", toolkit_version="1.19.7")
    assert (code, report["stages"][0]["status"]) == (0, "blocked") and bench.lists_gpus(), report
    assert "No repository offers nvidia-container-toolkit 1.19.7" in blocked_reason(report)
