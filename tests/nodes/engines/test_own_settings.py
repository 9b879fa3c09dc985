"""gpu_containerd_config and gpu_templates on running engines."""

import json

import pytest

from gpunode.formats import toml
from gpunode.model.containerd_keys import keys
from gpunode.resources import SHIPPED
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY
from tests.support.nodes import blocked_reason
from tests.support.own_settings import ECR, ENDPOINT, EVERYWHERE, PASSWORD, cri, login
from tests.support.proofs import fix

pytestmark = pytest.mark.lab
extended = pytest.mark.extended

RULE = "containerd-config-differs"
# For each scenario, containerd's program and the file that it starts on.
STARTS = {
    "containerd-1.7": ("containerd", CONTAINERD_CONFIG),
    "containerd-1.6": ("containerd", CONTAINERD_CONFIG),
    "containerd-2": ("containerd", CONTAINERD_CONFIG),
    "k3s": ("/var/lib/rancher/k3s/data/current/bin/containerd", f"{K3S_DIRECTORY}/config.toml"),
    "k3s-old": ("/srv/k3s/data/current/bin/containerd", "/srv/k3s/agent/etc/containerd/config.toml"),
    "rke2-agent": ("/srv/rke2/bin/containerd", "/srv/rke2/agent/etc/containerd/config.toml"),
    "k0s": ("/var/lib/k0s/bin/containerd", "/etc/k0s/containerd.toml"),
    "k0s-old": ("/srv/k0s/bin/containerd", "/etc/k0s/containerd.toml"),
    "microk8s": ("/snap/microk8s/current/bin/containerd", "/var/snap/microk8s/current/args/containerd.toml"),
}
LOGIN = (*keys.IMAGES, "registry", "configs", ECR, "auth", "password")


def dumped(bench, scenario):
    values = toml.leaves(toml.parse(bench.sh("{} --config {} config dump".format(*STARTS[scenario]))))
    return {keys.canonical(key): value for key, value in values}


@pytest.mark.parametrize(
    "scenario", [pytest.param(name, marks=[] if name == "containerd-1.7" else [extended]) for name in STARTS]
)
def test_the_settings_take_effect_with_the_nvidia_runtime_in_one_restart(boot, scenario):
    bench = boot(scenario)
    pod = bench.node.start_pod("sleep", "600")
    report = fix(bench, RULE, containerd_config=EVERYWHERE)
    assert len(report["restarts"]) == 1 and bench.is_running(pod)
    assert ENDPOINT in json.dumps(report) and "hunter2" not in json.dumps(report)
    assert dumped(bench, scenario)[LOGIN] == PASSWORD
    if scenario != "containerd-1.7":
        fix(bench, RULE)
        assert LOGIN not in dumped(bench, scenario) and bench.lists_gpus()


@extended
def test_a_value_that_containerd_refuses_changes_nothing_and_is_not_quoted(boot):
    bench = boot("containerd-2")
    bench.repair()
    before = bench.state()
    config = cri(registry=login(), image_pull_progress_timeout="soon")
    code, report = bench.gpunode("apply", "-y", containerd_config=config)
    assert code and "a trial start failed" in blocked_reason(report) and "hunter2" not in json.dumps(report)
    assert bench.state() == before


@extended
def test_a_failed_start_of_k3s_is_rolled_back(boot):
    bench = boot("k3s")
    config = {**cri(registry=login()), "plugins.'io.containerd.gc.v1.scheduler'.schedule_delay": "soon"}
    _, report = bench.gpunode("apply", "-y", containerd_config=config)
    assert report["outcome"] == "rolled-back" and "hunter2" not in json.dumps(report), report
    assert not bench.host.file(f"{K3S_DIRECTORY}/config-v3.toml.tmpl").exists


@extended
def test_a_hand_edit_is_loaded_and_a_new_snapshotter_is_reverted(boot):
    bench = boot("containerd-1.6")
    bench.repair()
    bench.sh(f"sed -i '/sandbox_image/a max_concurrent_downloads = 9' {CONTAINERD_CONFIG}")
    config = cri(max_concurrent_downloads=9)
    assert fix(bench, RULE, containerd_config=config, allow="disrupt")["changes"] == []
    before = bench.sh(f"touch {CONTAINERD_CONFIG}; cat {CONTAINERD_CONFIG}")
    assert bench.gpunode("plan", containerd_config=config)[0] == 0
    fix(bench, RULE, containerd_config=cri(containerd={"snapshotter": "native"}), allow="disrupt")
    assert bench.gpunode("revert", "-y")[0] and bench.gpunode("revert", "-y", allow="disrupt")[0] == 0
    assert bench.sh(f"cat {CONTAINERD_CONFIG}") == before


@extended
@pytest.mark.parametrize("scenario", ["kind", "no-gpu"])
def test_kind_nodes_and_hosts_without_gpus_get_the_settings(boot, scenario):
    bench = boot(scenario)
    code, report = bench.gpunode("apply", "-y", containerd_config=EVERYWHERE, allow="disrupt")
    assert code == 0 and ENDPOINT in json.dumps(report) and "hunter2" not in json.dumps(report), report
    assert bench.gpunode("plan", containerd_config=EVERYWHERE)[0] == 0
    assert bench.gpunode("plan")[0] == 2


def test_a_changed_template_reaches_the_host(boot, tmp_path):
    bench, name = boot("k3s"), "k3s-default-runtime.yaml.j2"
    drop_in = "/etc/rancher/k3s/config.yaml.d/zz-gpunode.yaml"
    bench.write(drop_in, "# Written by gpunode.\ndefault-runtime: nvidia\n")
    bench.sh("systemctl restart k3s")
    (tmp_path / name).write_text((SHIPPED / "templates" / name).read_text() + "# Ask the platform team.\n")
    fix(bench, "template-changed", templates=str(tmp_path))
    assert "platform team" in bench.sh(f"cat {drop_in}")
