"""Runs the commands about GPU pods in this process, and makes the objects that they work on."""

import re

from ruamel.yaml import YAML

from gpunode.cli.main import run
from tests.support.kube.api_objects import container
from tests.support.project import PROJECT
from tests.support.reports import validated

PAGE = PROJECT / "docs/cluster-pods.md"
GPU_LINE = "GPU 0: Tesla T4 (UUID: GPU-0)"
PASSING = f"{GPU_LINE}\ngpunode: device /dev/nvidia0\ngpunode: nvidia-smi 0\n"
NO_DEVICES = "gpunode: nvidia-smi absent\n"


def documented_rules(command):
    return YAML(typ="safe").load(
        re.search(rf"```yaml\n(# {command}\n.*?)```", PAGE.read_text(), re.DOTALL)[1]
    )


def runner(capsys, default_kubeconfig):
    """Its function gives the exit code, stdout (parsed under --json) and stderr."""

    def gpunode(*arguments, kubeconfig=default_kubeconfig):
        code = run(["cluster", *map(str, arguments), "--kubeconfig", str(kubeconfig)])
        out, err = capsys.readouterr()
        return code, validated(out) if "--json" in arguments else out, err

    return gpunode


def workload(kind, name="web", containers=None, pod_spec=None, **spec):
    labels = {"app": name}
    pod_spec = {"containers": containers or [container()], **(pod_spec or {})}
    if kind == "Job":
        pod_spec["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": labels}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"template": {"metadata": {"labels": labels}, "spec": pod_spec}, **spec},
    }


def owned_by(owner):
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **names}]
