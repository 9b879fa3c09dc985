"""A plan as a person meets it under `pyinfra`."""

import pytest

from tests.support.nodes import run, write_inventory

pytestmark = pytest.mark.lab

CRI = "/etc/containerd/conf.d/10-cri.toml"


@pytest.mark.extended
def test_a_dry_run_is_short_and_a_deploy_sees_what_its_earlier_operations_did(boot, tmp_path):
    bench = boot("containerd-1.7")
    one = bench.deploy("--dry").stderr.splitlines()
    fleet = write_inventory(tmp_path / "fleet.py", {f"gpu-{at:02}": bench.node.host_data for at in range(6)})
    many = run("pyinfra", fleet, "deploys/gpu_node.py", "--dry").stderr.splitlines()
    assert len(one) == len(many) <= 50, "\n".join(many)
    assert many[-1].strip() == (
        "Plan for 6 hosts: change 24 files, make 42 links and restart 6 services. No workload stops."
    )
    waiting = bench.deploy("--dry", containerd_config={"root": "/srv/containerd"}).stderr
    assert f"`gpunode apply {bench.node.inventory} --data " in waiting, waiting

    (tmp_path / "cri.toml").write_text(bench.sh(f"cat {CRI}") + "\n")
    bench.repair()
    (own := tmp_path / "own.py").write_text(
        "from pyinfra.operations import files\nfrom gpunode import deploys\n"
        f"files.put(name='Our file', src={str(tmp_path / 'cri.toml')!r}, dest={CRI!r})\ndeploys.gpu_node()\n"
    )
    dry = bench.deploy("--dry", file=own).stderr
    assert "No change needed" not in dry and "will do: Our file." in dry
    done = bench.deploy(file=own)
    assert done.returncode == 0 and "No change needed" not in done.stderr, done.stderr
    assert "fixed: runtime-not-registered" in done.stderr and "nvidia" in bench.sh(f"cat {CRI}")
    assert bench.lists_gpus()


@pytest.mark.extended
def test_an_engine_that_dies_during_the_pause_stops_the_rollout(boot, tmp_path):
    first, second = boot("containerd-1.7"), boot("containerd-1.7")
    inventory = write_inventory(tmp_path / "two.py", {"a": first.node.host_data, "b": second.node.host_data})
    finished = "grep -qs '\"open\": false' /var/lib/gpunode/journal.json"
    first.write(
        "/root/later.sh", f"until {finished}; do sleep 0.2; done; sleep 8; systemctl stop containerd\n"
    )
    first.sh("systemd-run sh /root/later.sh")
    done = run("pyinfra", inventory, "deploys/gpu_node.py", "-y", "--data", "gpu_wave_pause=15")
    assert done.returncode == 1 and "The host was checked again 15 seconds after its change" in done.stderr, (
        done.stderr
    )
    assert "Not attempted: a failed the check after wave 1." in done.stderr
    assert second.sh("test -e /var/lib/gpunode || echo untouched") == "untouched"
