import pytest

from tests.support.extended import extended
from tests.support.hosts import K3S_DIRECTORY, V2, V3
from tests.support.nodes import blocked_reason, eventually, rules

pytestmark = pytest.mark.lab

CONFIG = "/etc/containerd/config.toml"


def intercept(bench, program, script):
    """Puts a script in front of a system program."""
    bench.write(f"/usr/local/sbin/{program}", f'#!/bin/sh\n{script}\nexec /usr/bin/{program} "$@"\n')
    bench.sh(f"chmod +x /usr/local/sbin/{program}")


def test_a_file_that_containerd_rejects_costs_no_restart(boot):
    bench = boot("containerd-1.6")
    bench.sh(f"sed -i '1i oom_score = \"high\"' {CONFIG}")
    pids = bench.engine_pids()
    status, report = bench.gpunode("apply", "-y", allow="disrupt")
    assert (status, bench.engine_pids()) == (2, pids)
    assert "a trial start failed" in blocked_reason(report) and "failed to unmarshal TOML" in blocked_reason(
        report
    )


@pytest.mark.extended
def test_a_toolkit_setting_that_breaks_working_containers_is_undone(boot):
    bench = boot("containerd-1.7")
    bench.repair()
    status, report = bench.gpunode(
        "apply",
        "-y",
        device_list_strategy="volume-mounts",
        toolkit_config={"nvidia-container-runtime.runtimes": ["none"]},
    )
    assert status == 1
    assert "worked before this change" in report["message"]
    assert bench.lists_gpus()


def test_a_runtime_that_cannot_start_containers_does_not_stay_the_default(boot):
    bench = boot("k3s")
    bench.write(
        "/etc/nvidia-container-runtime/config.toml", '[nvidia-container-runtime]\nruntimes = ["none"]\n'
    )
    assert "cannot start a container" in bench.gpunode("apply", "-y", default_runtime=True)[1]["message"]
    assert bench.node.pod("true").returncode == 0


@pytest.mark.extended
def test_a_rollback_restarts_an_engine_that_was_slow_to_answer_the_plan(boot):
    bench = boot("containerd-1.6")
    bench.write(
        "/etc/nvidia-container-runtime/config.toml", '[nvidia-container-runtime]\nruntimes = ["none"]\n'
    )
    pid = bench.engine_pids()[0]
    intercept(bench, "systemctl", f"[ ! -d /var/lib/gpunode ] || kill -CONT {pid} 2>/dev/null")
    bench.sh(f"kill -STOP {pid}")
    report = bench.gpunode("apply", "-y", default_runtime=True)[1]
    assert "runtime-not-running" in rules(report) and "rolled back" in report["message"]
    assert bench.node.pod("true").returncode == 0


@pytest.mark.extended
def test_a_restart_that_would_take_docker_with_it_is_withheld(boot):
    bench = boot("containerd-1.6")
    for name, needed in (("docker", "containerd"), ("behind", "docker")):
        unit = f"[Unit]\nRequires={needed}.service\n[Service]\nExecStart=/bin/sleep 600\n"
        bench.write(f"/etc/systemd/system/{name}.service", unit)
    bench.sh("systemctl start behind")
    pids = bench.engine_pids()
    assert bench.deploy("--dry").returncode == 1
    status, report = bench.gpunode("apply", "-y")
    assert (status, bench.engine_pids()) == (2, pids)
    assert "runtime-not-registered" in rules(report) and "behind.service, docker.service" in blocked_reason(
        report
    )
    bench.repair(allow="disrupt")
    assert bench.lists_gpus()


@pytest.mark.parametrize(
    ("scenario", "edit", "last_words"),
    [
        extended(
            "containerd-1.6",
            f"[{V2}.registry]\nconfig_path = '/etc/certs.d'\nmirrors.'docker.io'.endpoint = "
            "['https://mirror']\n",
            "CRI plugin did not load: invalid plugin config: `mirrors` cannot be set",
        ),
        (
            "containerd-2",
            f"[{V3}.containerd.runtimes.mine]\nprivileged_without_host_devices_all_devices_allowed = true\n",
            "CRI plugin did not load: unable to load CRI runtime service",
        ),
    ],
)
def test_no_permission_loads_someone_elses_bad_edit(boot, scenario, edit, last_words):
    bench = boot(scenario)
    bench.write(CONFIG, bench.sh(f"cat {CONFIG}") + "\n" + edit)
    pids = bench.engine_pids()
    status, report = bench.gpunode("apply", "-y", allow="disrupt")
    assert (status, bench.engine_pids()) == (2, pids)
    assert last_words in blocked_reason(report)
    assert bench.node.pod("true").returncode == 0


@pytest.mark.extended
def test_a_template_that_only_k3s_can_try_is_loaded_only_with_permission(boot):
    bench, path = boot("k3s"), f"{K3S_DIRECTORY}/config-v3.toml.tmpl"
    pod = bench.node.start_pod("sleep", "600")
    bench.write(path, '{{ template "base" . }}{{ index .Program 99 }}\n')
    pids = bench.engine_pids()
    status, report = bench.gpunode("apply", "-y")
    assert (status, bench.engine_pids()) == (2, pids)
    assert f"a rollback cannot undo: {path}." in blocked_reason(report)
    assert f"not rehearsed: {path} has changed" in str(bench.gpunode("plan", allow="disrupt")[1]["notices"])

    status, report = bench.gpunode("apply", "-y", allow="disrupt")
    assert (status, report["outcome"]) == (1, "unfinished")
    assert "index out of range" in report["message"]
    assert f"changes by others, which were not undone: {path}" in report["message"]

    bench.sh(f"rm {path}")
    assert eventually(lambda: bench.host.service("k3s").is_running)  # Or it comes back in mid-run.
    bench.repair(allow="disrupt")
    assert bench.lists_gpus() and bench.is_running(pod)


def test_an_upgraded_binary_waits_though_it_has_an_old_date(boot):
    bench = boot("k3s")
    bench.sh("cd /usr/local/bin; cp k3s new; touch -d 2020-01-01 new; mv new k3s")
    status, report = bench.gpunode("plan", allow="disrupt")
    assert (status, report["restarts"][0]["also_loads"]) == (2, ["/usr/local/bin/k3s"])
    assert "pauses the cluster's only API server" in report["notices"][0]
    bench.sh("systemctl restart k3s")
    assert bench.gpunode("plan", default_runtime=True)[1]["restarts"][0]["also_loads"] == []


@pytest.mark.extended
def test_a_flag_that_would_strand_a_running_pod_waits_for_permission(boot):
    bench = boot("containerd-2")
    bench.repair(default_runtime=True)
    by_variable = {"env": {"NVIDIA_VISIBLE_DEVICES": "0"}}
    bench.node.start_pod("sleep", "600")
    named = bench.node.start_pod("sleep", "600", handler="nvidia", **by_variable)
    assert bench.gpunode("plan", default_runtime=False)[1]["disruptions"] == []
    bench.node.start_pod("sleep", "600", **by_variable)
    assert (
        len(bench.gpunode("plan", default_runtime=False, allow="disrupt")[1]["disruptions"][0]["workloads"])
        == 1
    )

    mounts_only = {"device_list_strategy": "volume-mounts", "fix": "device-list-strategy-mismatch"}
    bench.repair(device_list_strategy="volume-mounts")
    status, report = bench.gpunode("apply", "-y", **mounts_only)
    assert (status, blocked_reason(report).count("default/pod-")) == (0, 2)
    assert bench.node.pod("nvidia-smi", "-L", **by_variable).returncode == 0
    bench.sh("systemctl stop containerd")
    assert blocked_reason(bench.gpunode("plan", **mounts_only)[1]).count("default/pod-") == 2
    bench.sh("systemctl start containerd")
    bench.repair(**mounts_only, allow="disrupt")
    assert bench.node.pod("nvidia-smi", "-L", **by_variable).returncode != 0
    assert bench.is_running(named)


def test_a_unit_file_that_systemd_has_not_read_forbids_the_restart(boot):
    bench = boot("containerd-1.7")
    bench.write("/etc/systemd/system/containerd.service.d/new.conf", "[Service]\nEnvironment=A=1\n")
    assert "systemd has not read" in blocked_reason(bench.gpunode("plan", allow="disrupt")[1])
    bench.sh("systemctl daemon-reload")
    assert bench.gpunode("plan", allow="disrupt")[1]["restarts"][0]["unit"] == "containerd.service"
