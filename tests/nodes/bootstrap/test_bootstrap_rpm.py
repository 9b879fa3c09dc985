"""A bootstrap through the real dnf and zypper, on the lab's signed repositories."""

import pytest

import lab
from lab.packages import catalogue, repositories, signing, systems
from tests.support.nodes import data_flags, run, write_inventory

pytestmark = pytest.mark.lab

OLD, NEW = catalogue.DRIVER_VERSIONS
OLD_TOOLKIT, NEW_TOOLKIT = catalogue.TOOLKIT_VERSIONS[-2:]
OLDER = {"driver_version": OLD, "toolkit_version": OLD_TOOLKIT}
TOKEN, PROXY_PASSWORD = "K10abc::server:0f9e-never-shown", "nor-is-this"


def nvidia_versions(bench):
    return set(bench.sh("rpm --query --all '*nvidia*' --queryformat '%{VERSION}\\n'").split())


def a_repository_that_another_key_signed_is_refused_and_taken_back(bench):
    stranger = signing.key("stranger")
    wrong = {"driver_repo_key": str(stranger.public), "driver_repo_fingerprint": stranger.fingerprint}
    keys = bench.sh("rpm -qa gpg-pubkey")
    code, report = bench.gpunode("bootstrap", "-y", **OLDER, **wrong)
    assert code != 0 and "signature" in report["message"].lower(), report
    assert nvidia_versions(bench) == set() and bench.sh("find /etc -name 'gpunode-driver*'") == ""
    assert bench.sh("rpm -qa gpg-pubkey") == keys


def the_packages_stay_until_the_versions_are_raised(bench, upgrade_all):
    node = bench.node
    bench.sh(upgrade_all)
    assert nvidia_versions(bench) == {OLD, OLD_TOOLKIT}

    before = bench.state(), node.downloads(), node.boot_id
    code, report = bench.gpunode("bootstrap", "-y", **OLDER)
    assert (code, {stage["status"] for stage in report["stages"]}) == (0, {"unchanged"}), report
    assert (bench.state(), node.downloads(), node.boot_id) == before

    new = {"driver_version": NEW, "toolkit_version": NEW_TOOLKIT, "allow": ["reboot", "disrupt"]}
    code, report = bench.gpunode("bootstrap", "-y", drain=False, **new)
    assert code == 0 and bench.lists_gpus(), report
    assert (nvidia_versions(bench), bench.sh("cat /sys/module/nvidia/version")) == ({NEW, NEW_TOOLKIT}, NEW)


@pytest.mark.parametrize("is_upgraded", [False, True])
@pytest.mark.extended
def test_dnf_with_containerd(boot, is_upgraded):
    bench = boot("bare-rocky")
    a_repository_that_another_key_signed_is_refused_and_taken_back(bench)
    code, report = bench.gpunode("bootstrap", "-y", **OLDER)
    assert code == 0 and bench.lists_gpus(), report
    assert bench.sh("dnf -q repoquery --repo gpunode-epel --queryformat '%{name}'") == "dkms"
    if is_upgraded:
        the_packages_stay_until_the_versions_are_raised(bench, "dnf -y upgrade")


@pytest.mark.extended
def test_signed_modules_bring_no_other_kernel_and_hold_their_own(boot):
    bench = boot("bare-alma")
    kernel = bench.sh("rpm --query kernel-core")
    code, report = bench.gpunode("bootstrap", "-y")
    assert code == 1 and "kernel(module_layout)" in report["message"], report
    assert "gpu_driver_source=nvidia" in " ".join(report["stages"][1]["notices"]), report
    assert (nvidia_versions(bench), bench.sh("rpm --query kernel-core")) == (set(), kernel)

    code, report = bench.gpunode("bootstrap", "-y", **OLDER)
    assert code == 0 and bench.lists_gpus(), report
    bench.sh("dnf -y upgrade")
    assert (
        bench.sh("rpm --query --all '*kmod*' dkms --queryformat '%{NAME} %{VERSION}'")
        == f"kmod-nvidia-open {OLD}"
    )
    assert bench.sh("rpm --query kernel-core") == kernel
    code, report = bench.gpunode("bootstrap", "-y")
    assert (code, {stage["status"] for stage in report["stages"]}) == (0, {"unchanged"}), report


@pytest.mark.extended
def test_zypper_with_a_k3s_that_is_uploaded_and_checked_while_no_secret_shows(boot, tmp_path):
    bench = boot("bare-leap")
    node, upload = bench.node, str(repositories.k3s())
    code, report = bench.gpunode("bootstrap", "-y", k3s_source=upload, k3s_sha256="0" * 64)
    assert (code, report["applied"], node.downloads()) == (2, False, []), report
    assert "SHA-256" in report["stages"][4]["blockers"][0]["evidence"]
    a_repository_that_another_key_signed_is_refused_and_taken_back(bench)
    code, report = bench.gpunode("bootstrap", "-y", k3s_sha256="0" * 64, **OLDER)
    assert (code, report["stages"][4]["status"]) == (1, "failed") and "SHA-256" in report["message"], report
    assert bench.sh("find /usr/local/bin -name 'k3s*'") == ""

    secrets = {"ssh_user": lab.PASSWORD_USER, "_sudo_password": lab.SUDO_PASSWORD, "gpu_k3s_token": TOKEN}
    proxy = {"gpu_proxy": f"http://me:{PROXY_PASSWORD}@127.0.0.1:1", "gpu_no_proxy": "127.0.0.1"}
    data = {**node.host_data, **secrets, **proxy, "gpu_k3s_source": upload}
    inventory, downloads = write_inventory(tmp_path / "inventory.py", {node.name: data}), node.downloads()
    done = run("pyinfra", inventory, "deploys/bootstrap.py", "-y", "-vvv", "--debug", *data_flags(OLDER))
    assert done.returncode == 0 and bench.lists_gpus(), done.stderr[-3000:]
    assert node.downloads() == downloads
    logs = bench.sh("journalctl; cat /run/gpunode-bootstrap/*")  # sudo logs each command line.
    told = done.stdout + done.stderr + logs
    assert [one for one in (TOKEN, PROXY_PASSWORD, lab.SUDO_PASSWORD) if one in told] == []
    holders = bench.sh(
        f"grep -rlF -e {TOKEN} -e {PROXY_PASSWORD} /etc /tmp /var/tmp /var/lib/gpunode"
        " | sort | xargs stat -c '%n %a'"
    )
    assert holders.splitlines() == ["/etc/gpunode/proxy.env 600", "/etc/rancher/k3s/gpunode-token 600"]
    the_packages_stay_until_the_versions_are_raised(bench, "zypper --non-interactive update")


@pytest.mark.extended
def test_a_kernel_whose_headers_are_in_the_vault_is_upgraded_once_a_reboot_is_allowed(boot):
    bench = boot("bare-rocky-old-kernel")
    old = bench.sh("uname -r")
    code, report = bench.gpunode("bootstrap", "-y", allow=[])
    assert code == 2 and "The kernel must be upgraded" in report["message"], report
    assert (
        "gpu_allow=reboot" in report["message"] and bench.sh("rpm --query --all 'kernel*' '*nvidia*'") == ""
    )

    code, report = bench.gpunode("bootstrap", "-y")
    assert code == 0 and bench.lists_gpus(), report
    assert [step["kind"] for stage in report["stages"] for step in stage["steps"]].count("reboot") == 1
    assert old != bench.sh("uname -r") == systems.ROCKY.kernel
