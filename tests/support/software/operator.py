"""The GPU Operator's traces, on a made-up `Host`. Ages are in seconds."""

NOW, DAY = 1_000_000, 86_400
POD_NAMES = {
    "driver": "nvidia-driver-daemonset-x1",
    "toolkit": "nvidia-container-toolkit-daemonset-x2",
    "validator": "nvidia-operator-validator-x3",
}
MANAGEMENT_SPEC = "/var/run/cdi/management.nvidia.com-gpu.yaml"


def traces(host):
    empty = {"now": NOW, "booted": NOW - DAY, "holders": {}, "pods": [], "marks": {}}
    return host.state.setdefault("operator", empty)


def booted(host, age):
    traces(host)["booted"] = NOW - age


def marked(host, name, age):
    traces(host)["marks"][f"/run/nvidia/{name}"] = NOW - age


def has_pod(host, part, age=DAY, last_start=None, restarts=0):
    traces(host)["pods"].append(
        {
            "namespace": "gpu-operator",
            "name": POD_NAMES[part],
            "created": NOW - age,
            "last_start": NOW - (age if last_start is None else last_start),
            "restarts": restarts,
            "logs": f"/var/log/pods/gpu-operator_{POD_NAMES[part]}_1",
        }
    )


def holds_lock(host, part, age=DAY, paths=None, absent=(), aliases=None, **switches):
    holder = {"started": NOW - age, "switches": switches, "paths": paths or {}, "absent": list(absent)}
    traces(host)["holders"][part] = {**holder, "aliases": aliases or {}}


def runs_toolkit_pod(host, age=DAY, **details):
    has_pod(host, "toolkit", age)
    marked(host, "validations/driver-ready", age)
    holds_lock(host, "toolkit", age, **{"RUNTIME": "containerd", **details})


def lacks_driver(host):
    host.driver.update(loaded=False, library="", nvml={"skipped": "the nvidia kernel module is not loaded"})


def states(host):
    return {name: part.state for name, part in host.plan().host.operator.parts.items()}
