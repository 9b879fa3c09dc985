"""Runs the product through `@kubernetes/`, and looks at what it leaves in the cluster."""

import json
import subprocess

from ruamel.yaml import YAML

from tests.support.docs import examples
from tests.support.nodes import BIN, data_flags, run
from tests.support.project import PROJECT


def target(node):
    return f"@kubernetes/{node.cluster.node_name}"


def gpunode(command, hosts, *flags, **settings):
    """The exit code, and the hosts' reports."""
    done = run("gpunode", command, hosts, *flags, "--json", *data_flags(settings))
    return done.returncode, json.loads(done.stdout)["hosts"]


def started(program, *arguments, **settings):
    command = [BIN / program, *map(str, arguments), *data_flags(settings)]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=PROJECT, text=True, **quiet)


def shells(cluster, resource="/api/v1/pods"):
    items = cluster.request("GET", resource)["items"]
    return [item for item in items if item["metadata"]["name"].startswith("gpunode-shell")]


def own_classes(cluster):
    return shells(cluster, "/apis/node.k8s.io/v1/runtimeclasses")


def sh(node, script):
    return node.exec("sh", "-ec", script, check=True).stdout.strip()


def documented_kubeconfig(cluster, *roles):
    """For a user with exactly these roles of the manual. The Role holds in `default` only."""
    (text,) = examples("docs/kubernetes.md", "yaml")
    role, *others = (one for one in YAML(typ="safe").load_all(text) if one["metadata"]["name"] in roles)
    kubeconfig = cluster.limited_kubeconfig([rule for other in others for rule in other["rules"]])
    user = kubeconfig.stem
    role["metadata"] = {"name": user, "namespace": "default"}
    subjects = [{"kind": "ServiceAccount", "namespace": "default", "name": user}]
    cluster.create(
        role, {**role, "kind": "RoleBinding", "roleRef": {"kind": "Role", "name": user}, "subjects": subjects}
    )
    asking = ("auth", "can-i", "create", "pods", f"--as=system:serviceaccount:default:{user}")
    cluster.wait_for("the Role", lambda: cluster.kubectl(*asking).returncode == 0)
    return str(kubeconfig)
