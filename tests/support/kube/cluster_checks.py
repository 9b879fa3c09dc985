"""Clusters for `cluster check`: the plugin as each installer lays it out, and hosts joined to Nodes."""

import json
from datetime import datetime, timedelta, timezone

from gpunode.rules.cluster.diagnose import diagnose
from gpunode.rules.cluster.model.hosts import ExaminedHost
from tests.support.kube.api_objects import PLUGIN_IMAGE, container, node, pod, runtime_class, view

PRESENT = {"nvidia.com/gpu.present": "true"}
SYS_ADMIN = {"capabilities": {"add": ["SYS_ADMIN"]}}
NO_SMI = 'exec: "nvidia-smi": executable file not found in $PATH: unknown'


def plugin(on="a", env=None, runtime="nvidia", **more):
    """As in the static manifest, which names no command."""
    main = container(0, "nvidia-device-plugin-ctr", PLUGIN_IMAGE, env, **more)
    made = pod(f"plugin-{on}", on, namespace="kube-system", containers=[main])
    made["spec"] |= {"runtimeClassName": runtime} if runtime else {}
    return owned(made, "DaemonSet")


def operators_plugin(on="a", strategy="envvar", runtime="nvidia"):
    made = plugin(on, {"DEVICE_LIST_STRATEGY": strategy}, runtime, securityContext={"privileged": True})
    made["spec"]["containers"][0].update(
        name="nvidia-device-plugin",
        command=["/bin/sh", "-c"],
        args=["/bin/entrypoint.sh"],
        volumeMounts=[{"name": "driver", "mountPath": "/driver-root"}],
    )
    made["spec"]["volumes"] = [{"name": "driver", "hostPath": {"path": "/run/nvidia/driver"}}]
    return made


def charts_plugin(on="a", default="", fallbacks="named,single", env=None, **more):
    """With a config manager, which chooses among the files of `configs`."""
    variables = {"CONFIG_FILE": "/config/config.yaml", **(env or {})}
    made = plugin(on, variables, command=["nvidia-device-plugin"], securityContext=SYS_ADMIN, **more)
    settings = {
        "CONFIG_FILE_SRCDIR": "/available",
        "DEFAULT_CONFIG": default,
        "FALLBACK_STRATEGIES": fallbacks,
    }
    mounts = [{"name": "available", "mountPath": "/available"}]
    manager = container(0, "sidecar", PLUGIN_IMAGE, settings, command=["config-manager"], volumeMounts=mounts)
    made["spec"]["containers"].insert(0, manager)
    made["spec"]["volumes"] = [{"name": "available", "configMap": {"name": "configs"}}]
    return made


def configs(**files):
    data = {name: body if isinstance(body, str) else json.dumps(body) for name, body in files.items()}
    return [{"metadata": {"name": "configs", "namespace": "kube-system"}, "data": data}]


def shared(replicas, how="timeSlicing", resource="nvidia.com/gpu", **more):
    return {
        "version": "v1",
        "sharing": {how: {"resources": [{"name": resource, "replicas": replicas}], **more}},
    }


def offering(amounts, name="a", labels=None, **more):
    made = node(name, None, labels, **more)
    for field in ("capacity", "allocatable"):
        made["status"][field] |= {f"nvidia.com/{key}": str(count) for key, count in amounts.items()}
    return made


def counted(gpus, replicas=1):
    return {**PRESENT, "nvidia.com/gpu.count": str(gpus), "nvidia.com/gpu.replicas": str(replicas)}


def policy(env=None, **spec):
    toolkit = {"env": [{"name": key, "value": value} for key, value in (env or {}).items()]}
    return [{"metadata": {"name": "cluster-policy"}, "spec": {"toolkit": toolkit, **spec}}]


def controller(name, template, namespace="default", **spec):
    labels = {"app": name}
    body = {key: value for key, value in template["spec"].items() if key != "nodeName"}
    return {
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": body},
            **spec,
        },
    }


def owned(obj, kind="ReplicaSet"):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": True}
    obj["metadata"]["ownerReferences"] = [owner]
    return obj


def aged(obj, minutes):
    made = datetime.now(timezone.utc) - timedelta(minutes=minutes)
    obj["metadata"]["creationTimestamp"] = made.strftime("%Y-%m-%dT%H:%M:%SZ")
    return obj


def crashing(obj, message=""):
    state = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    last = {"lastState": {"terminated": {"exitCode": 128, "message": message}}}
    obj["status"]["containerStatuses"] = [{"name": obj["spec"]["containers"][-1]["name"], **state, **last}]
    return obj


def joined(host, name="a", **settings):
    host.state["system_uuid"] = f"uuid-of-{name}"
    plan = host.plan(**settings)
    return [ExaminedHost(f"host-{name}", plan.host, plan.findings)]


class Checked:
    """One Node `a` with one GPU, a plugin and the RuntimeClass, unless the arguments say otherwise."""

    def __init__(self, hosts=(), **objects):
        usual = {"nodes": [node("a", 1, counted(1))], "pods": [plugin()], "runtimeclasses": [runtime_class()]}
        self.view = view(hosts, **usual | objects)
        self.verdicts = diagnose(self.view)
        self.findings = [finding for verdict in self.verdicts.values() for finding in verdict.findings]
        self.rules = [finding.rule for finding in self.findings]

    def only(self, rule, severity="error"):
        """Return the only finding, ignoring gpu-host-has-errors, which accompanies any fault of the host."""
        found = [
            finding
            for finding in self.findings
            if finding.rule == rule or finding.rule != "gpu-host-has-errors"
        ]
        assert [(finding.rule, finding.severity) for finding in found] == [(rule, severity)]
        return found[0]

    def gap(self, rule):
        """Return why the rule was not checked."""
        return "; ".join(
            gap.reason
            for verdict in self.verdicts.values()
            for gap in verdict.not_checked
            if gap.rule == rule
        )
