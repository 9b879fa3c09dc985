"""Settings as people type them, through the real command lines of pyinfra and gpunode."""

import json

import pytest

from gpunode.fleet.session import settings_from
from gpunode.model.settings import Settings
from tests.support.hosts import RUNTIME, Tree
from tests.support.nodes import run

TYPED = {
    "gpu_runtimes": "K3s cri-o,Docker",
    "gpu_default_runtime": "yes",
    "gpu_drain": "False",
    "gpu_device_list_strategy": "volume_mounts",
    "gpu_allow": '["Disrupt"]',
    "gpu_wave_size": "25%",
    "gpu_count": "08",
    "gpu_kubeconfig": "admin.conf",
    "gpu_kube_context": '"1.30"',
    "gpu_toolkit_config": '{"nvidia-container-cli.no-cgroups": "on"}',
}
MEANT = Settings(
    gpu_runtimes=("k3s", "crio", "docker"),
    gpu_default_runtime=True,
    gpu_drain=False,
    gpu_device_list_strategy=("volume-mounts",),
    gpu_allow=("disrupt",),
    gpu_wave_size="25%",
    gpu_count=8,
    gpu_kubeconfig="admin.conf",
    gpu_kube_context="1.30",
    gpu_toolkit_config={"nvidia-container-cli.no-cgroups": True},
)


def flags(data):
    return [word for key, value in data.items() for word in ("--data", f"{key}={value}")]


def inventory(directory, group_data):
    (directory / "group_data").mkdir()
    (directory / "group_data/nodes.py").write_text(group_data)
    (directory / "inventory.py").write_text('nodes = ["@local"]\n')
    return directory / "inventory.py"


def test_pyinfras_data_and_group_data(tmp_path):
    path = inventory(tmp_path, 'gpu_device_nodes = "SymLink"\ngpu_skip = "NVML_FAILED",\n')
    (host,) = json.loads(run("pyinfra", path, "debug-inventory", "--json", *flags(TYPED)).stdout)
    assert settings_from(host["data"]) == MEANT.model_copy(
        update={"device_nodes": "symlink", "skip": ("nvml-failed",)}
    )


def test_gpunodes_data(tmp_path):
    Tree(tmp_path).program(RUNTIME)
    done = run("gpunode", "plan", "--root", tmp_path, "--json", *flags(TYPED))
    (host,) = json.loads(done.stdout)["hosts"]
    said = json.dumps(host)
    for effect in ("+no-cgroups = true", "as-volume-mounts = true", "99-gpunode.conf"):
        assert effect in said


@pytest.mark.parametrize("given_in", ["--data", "group_data"])
@pytest.mark.parametrize("tool", ["pyinfra", "gpunode"])
def test_a_version_that_became_a_number_ends_the_run_with_the_fix(tmp_path, tool, given_in):
    text = 'gpu_kubeconfig = "admin.conf"\n' + "gpu_kube_context = 1.30\n" * (given_in == "group_data")
    path = inventory(tmp_path, text)
    arguments = [path, "deploys/gpu_node.py", "--dry"] if tool == "pyinfra" else ["plan", path]
    done = run(tool, *arguments, *flags({"gpu_kube_context": "1.30"} if given_in == "--data" else {}))
    assert (done.returncode, """--data 'gpu_kube_context="TEXT"'""" in done.stderr) == (1, True)
