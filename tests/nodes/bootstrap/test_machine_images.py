"""Images: a bootstrap on a builder with no GPU, and the examples for the real Packer and cloud-init."""

import os
import re
import runpy
import shutil
import subprocess

import pytest

from lab.commands import wait_until
from lab.packages import provisioning, serving
from tests.support.nodes import BIN, rules
from tests.support.project import PROJECT
from tests.support.proofs import alarms, fixed

pytestmark = pytest.mark.lab

CARDS = "/usr/lib/gpunode-lab/gpus"
FABRIC = "nvidia-fabricmanager.service"
# Only the seed on the disk is looked for, so that cloud-init asks no metadata service.
NO_CLOUD = "datasource_list: [NoCloud]\nnetwork: {config: disabled}\nssh_deletekeys: false\nusers: []\n"
KEEP_SOURCES = "apt: {preserve_sources_list: true}\n"


def as_builder(bench):
    bench.sh(f"cp {CARDS} {CARDS}.later; : >{CARDS}")
    bench.node.reboot()
    return bench


def boot_on_a_gpu_machine(bench):
    bench.sh(f"cp {CARDS}.later {CARDS}")
    bench.node.reboot()


def assert_works_untouched(bench):
    assert bench.lists_gpus()
    code, report = bench.gpunode("verify")
    assert (code, alarms(report)) == (0, []), report
    assert {check["result"] for check in report["verification"]} == {"passed"}
    code, report = bench.gpunode("plan")
    assert (code, report["changes"]) == (0, []), report


def test_an_image_from_a_builder_without_a_gpu_verifies_at_its_first_boot(boot):
    bench, cards = as_builder(boot("bare")), {"image_gpus": "T4, H100"}
    code, report = bench.gpunode("bootstrap", "--dry")
    assert code == 2 and "gpu_image_gpus" in report["stages"][0]["blockers"][0]["remedy"]

    boot_id = bench.node.boot_id
    code, report = bench.gpunode("bootstrap", "-y", allow=[], **cards)
    assert code == 0 and fixed(report) == {"machine-image-not-ready", "runtime-not-registered"}, report
    assert {check["result"] for check in report["verification"]} == {"not-checked"}
    before = bench.state()
    code, report = bench.gpunode("bootstrap", "-y", **cards)
    assert (code, report["status"], bench.state(), bench.node.boot_id) == (0, "healthy", before, boot_id)

    boot_on_a_gpu_machine(bench)
    assert_works_untouched(bench)
    assert bench.sh(f"systemctl show --value -p Result -p ActiveState {FABRIC}").split() == [
        "exec-condition",
        "inactive",
    ]
    code, report = bench.gpunode("bootstrap", "-y", **cards)
    assert code == 2 and "has an NVIDIA GPU of its own" in report["stages"][0]["blockers"][0]["evidence"]


@pytest.mark.extended
def test_a_k3s_image_starts_its_cluster_and_its_fabric_only_at_the_first_boot(boot):
    bench = as_builder(boot("bare-k3s"))
    code, report = bench.gpunode("bootstrap", "-y", image_gpus="a100", default_runtime=True)
    assert (code, rules(report)) == (0, []), report
    assert bench.node.exec("systemctl", "is-active", "k3s").stdout.strip() == "inactive"
    bench.node.nvml_fault("nvswitch")
    boot_on_a_gpu_machine(bench)
    assert bench.sh(f"systemctl is-active {FABRIC}") == "active"
    # k3s unpacks its runc at its first start, and the lab's is old enough to need these links.
    code, report = bench.gpunode("verify", default_runtime=True)
    assert (code, alarms(report, excused=["dev-char-symlinks-missing"])) == (0, []) and bench.lists_gpus()


@pytest.mark.extended
@pytest.mark.parametrize("has_gpus", [False, True])
def test_an_image_can_be_uninstalled_from(boot, has_gpus):
    bench = as_builder(boot("bare"))
    assert bench.gpunode("bootstrap", "-y", image_gpus="h100")[0] == 0
    if has_gpus:
        boot_on_a_gpu_machine(bench)
    code, report = bench.gpunode("uninstall", "-y", allow="disrupt", drain=False)
    assert code == 0 and "Fabric Manager will fail" in " ".join(report["notices"]), report
    assert bench.sh("find /etc /var/lib /run -name '*gpunode*' ! -path '*gpunode-lab*'") == ""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([BIN / "uv", "build", "--quiet", "--wheel", "--out-dir", folder, PROJECT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def stock(boot, wheel):
    """A bare node whose apt and pip have mirrors, and the settings that point gpunode at the lab's."""
    wheel.parent.chmod(0o755)
    served = {"more": provisioning.repository(), "wheels": provisioning.dependencies_of(wheel)}
    served["site"] = wheel.parent
    bench = boot("bare", binds={folder: f"{serving.FOLDER}/{name}" for name, folder in served.items()})
    bench.write("/etc/apt/sources.list.d/more.list", f"deb [signed-by={serving.KEY}] {serving.URL}/more /\n")
    bench.write("/etc/pip.conf", f"[global]\nno-index = true\nfind-links = {serving.FOLDER}/wheels\n")
    bench.mirrors = {
        key: value for key, value in bench.node.host_data.items() if re.search("_repo|runtime_version", key)
    }
    return bench


@pytest.mark.extended
def test_the_packer_example(stock, wheel, tmp_path):
    bench, login = as_builder(stock), stock.node.host_data
    folder = shutil.copytree(PROJECT / "examples/packer", tmp_path / "packer")
    ((name, data),) = runpy.run_path(folder / "inventory.py")["nodes"]
    (folder / "inventory.py").write_text(f"nodes = {[(name, {**data, **bench.mirrors})]!r}\n")
    variables = {
        "wheel": wheel,
        "host": login["ssh_hostname"],
        "user": login["ssh_user"],
        "key": login["ssh_key"],
    }
    done = subprocess.run(
        [
            provisioning.packer(),
            "build",
            *(f"-var={key}={value}" for key, value in variables.items()),
            folder,
        ],
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "CHECKPOINT_DISABLE": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0 and "fixed: machine-image-not-ready" in done.stdout, done.stdout + done.stderr
    assert bench.sh("find /opt /var/tmp -name '*gpunode*' -o -name inventory.py") == ""
    boot_on_a_gpu_machine(bench)
    assert_works_untouched(bench)


@pytest.mark.extended
def test_the_cloud_init_example(stock, wheel):
    bench, script = stock, "/var/lib/cloud/scripts/per-boot/gpunode"
    bench.write("/etc/cloud/cloud.cfg.d/99-lab.cfg", NO_CLOUD + KEEP_SOURCES)
    bench.sh(
        "apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends cloud-init"
    )
    text = (PROJECT / "examples/cloud-init/user-data.yaml").read_text()
    text = re.sub(r"wheel=\S+", f"wheel={serving.URL}/site/{wheel.name}", text)
    bench.write(
        "/var/lib/cloud/seed/nocloud/user-data", text.replace('"reboot"})', f'"reboot", **{bench.mirrors}}})')
    )
    bench.write("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: first\n")
    assert "Valid" in bench.sh("cloud-init schema --config-file /var/lib/cloud/seed/nocloud/user-data")
    assert not bench.lists_gpus()

    bench.node.reboot()
    has_ended = (
        f"test -s /opt/gpunode/report.json -a ! -e {script} || systemctl is-failed --quiet cloud-final"
    )
    wait_until(lambda: bench.node.exec("sh", "-c", has_ended).returncode == 0, seconds=900)
    assert bench.sh("cloud-init status --wait || true").endswith("done"), bench.sh(
        "tail -n 40 /var/log/cloud-init-output.log"
    )
    assert_works_untouched(bench)
