"""The fixes that no scenario calls for: each breaks a working node, shows the symptom, and repairs it.

Several share a node, since its boot and first repair cost more than a fix does.
"""

import pytest

from tests.support.hosts import K3S_DIRECTORY, V3
from tests.support.nodes import eventually
from tests.support.proofs import fix, fixed
from tests.support.software.rancher import BASE, nvidia_tables

pytestmark = pytest.mark.lab

CONTAINERD = "/etc/containerd/config.toml"
TOOLKIT = "/etc/nvidia-container-runtime/config.toml"
NO_SMI = '"nvidia-smi": executable file not found'
ACCEPT_MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
BY_MOUNT = {"handler": "nvidia", "mounts": ["/var/run/nvidia-container-devices/0"]}
WITHOUT_HANDLER = {"env": {"NVIDIA_VISIBLE_DEVICES": "0"}}


def smi(bench, request):
    pod = bench.node.pod("nvidia-smi", "-L", **request)
    return pod.stdout + pod.stderr


def edit_handler(bench, old, new):
    bench.sh(f"sed -i '/runtimes.nvidia/,$ s|{old}|{new}|' {CONTAINERD}; systemctl restart containerd")


@pytest.fixture
def bench(boot):
    bench = boot("containerd-2")
    assert bench.gpunode("apply", "-y")[0] == 0
    return bench


def test_the_fixes_of_a_handler(bench):
    edit_handler(bench, "runc.v2", "runc.v1")
    assert "io.containerd.runc.v1" in bench.node.gpu_pod().stderr
    fix(bench, "runtime-entry-malformed")
    assert bench.lists_gpus()

    edit_handler(bench, "bin/nvidia-container-runtime", "sbin/runc")
    assert NO_SMI in bench.node.gpu_pod().stderr
    fix(bench, "runtime-binary-missing")
    assert bench.lists_gpus()


def test_a_pod_that_names_no_handler_gets_its_gpu_and_loses_it_again(boot):
    bench = boot("containerd-2")
    assert NO_SMI in smi(bench, WITHOUT_HANDLER)
    fix(bench, "nvidia-not-default-runtime", default_runtime=True)
    assert "UUID" in smi(bench, WITHOUT_HANDLER)
    fix(bench, "default-runtime-unwanted", default_runtime=False)
    assert NO_SMI in smi(bench, WITHOUT_HANDLER) and bench.lists_gpus()


def test_the_fixes_of_the_toolkits_file_need_no_restart(bench):
    pids = bench.engine_pids()

    bench.write(TOOLKIT, f'{ACCEPT_MOUNTS} = "false"\n')
    assert "did not terminate successfully" in bench.node.gpu_pod().stderr
    fix(bench, "toolkit-config-wrong-type")
    assert bench.lists_gpus()

    bench.write(TOOLKIT, 'nvidia-container-runtime.runtimes = ["none"]\n')
    assert "no runtime binary found" in bench.node.gpu_pod().stderr
    fix(bench, "toolkit-config-differs", toolkit_config={"nvidia-container-runtime.runtimes": ["runc"]})
    assert bench.lists_gpus()

    bench.write(TOOLKIT, f"[nvidia-container-cli]\n{ACCEPT_MOUNTS} = true\n")
    assert NO_SMI in smi(bench, BY_MOUNT)
    fix(bench, "toolkit-config-key-misplaced", fix="toolkit-config-key-misplaced")
    assert smi(bench, BY_MOUNT).count("UUID") == 1

    bench.sh(f"rm {TOOLKIT}")
    assert NO_SMI in smi(bench, BY_MOUNT)
    report = fix(bench, "toolkit-config-missing", device_list_strategy="volume-mounts")
    assert "device-list-strategy-mismatch" in fixed(report)
    assert smi(bench, BY_MOUNT).count("UUID") == 1
    assert bench.engine_pids() == pids


def test_the_operators_toolkit_file_is_left_alone_and_the_chart_value_is_named(boot):
    bench = boot("operator-missing-mounts-new")
    bench.repair()
    files = f"cat /usr/local/nvidia/toolkit/.config/*/config.toml; cat {TOOLKIT} || true"
    before = bench.sh(files)
    done = bench.deploy(device_list_strategy="volume-mounts")
    assert (done.returncode, bench.sh(files)) == (1, before)
    assert 'ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS, value: "true"' in done.stderr


def keeps_its_gpu_over_a_reload(bench):
    script = "until [ -e /go ]; do sleep 0.1; done; cat /dev/nvidiactl 2>/next; mv /next /answer; sleep 600"
    pid = bench.node.start_pod("sh", "-c", script, devices=["/dev/nvidiactl"])
    # systemd sets the cgroups' device rules anew only after the reload has returned.
    bench.sh(f"systemctl daemon-reload; sleep 1; touch /proc/{pid}/root/go")
    assert eventually(lambda: bench.node.exec("test", "-e", f"/proc/{pid}/root/answer").returncode == 0)
    answer = bench.sh(f"cat /proc/{pid}/root/answer; kill -9 {pid}")
    assert "nvidiactl" in answer  # With no driver behind the node, even a permitted open fails.
    return "Operation not permitted" not in answer


def test_the_fixes_of_a_host_drivers_device_nodes(boot):
    bench = boot("containerd-1.7")
    assert not keeps_its_gpu_over_a_reload(bench)
    bench.sh("rm /dev/nvidia1 /dev/nvidia-uvm /dev/nvidia-uvm-tools")
    for node in ("/dev/nvidia1", "/dev/nvidia-uvm"):
        assert f"lstat {node}: no such file" in bench.node.pod("true", devices=[node]).stderr

    report = fix(bench, "uvm-device-nodes-missing")
    assert {"device-nodes-missing", "dev-char-symlinks-missing"} <= fixed(report)
    assert bench.node.pod("true", devices=["/dev/nvidia1", "/dev/nvidia-uvm"]).returncode == 0
    assert keeps_its_gpu_over_a_reload(bench)


def test_k3s_starts_again_once_its_template_no_longer_repeats_the_handler(boot):
    bench = boot("k3s")
    bench.write(f"{K3S_DIRECTORY}/config-v3.toml.tmpl", BASE + nvidia_tables(V3))
    bench.sh("systemctl restart --no-block k3s")
    log = "cat /var/lib/rancher/k3s/agent/containerd/containerd.log"
    assert eventually(lambda: "toml: table nvidia already exists" in bench.sh(log))
    assert not bench.lists_gpus()
    fix(bench, "k3s-template-broken", allow="disrupt")
    assert bench.lists_gpus()


def test_a_new_kind_node_gets_its_gpu_once_the_host_takes_requests_by_mount(boot):
    bench = boot("kind")
    bench.sh(f"docker rm -f kind-worker; sed -i /{ACCEPT_MOUNTS}/d {TOOLKIT}; lab-kind-node before 0")
    assert NO_SMI in bench.node.exec("docker", "exec", "before", "nvidia-smi", "-L").stdout
    bench.sh("docker rm -f before")
    fix(bench, "kind-host-not-ready", runtimes="kind")
    assert bench.sh("lab-kind-node after 0 >/dev/null; docker exec after nvidia-smi -L").startswith("GPU 0")
