"""The device plugin as gpunode deploys it: its settings, and the objects that carry them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from gpunode.cluster.setup.steps import OUR_LABELS, is_ours
from gpunode.kube.objects import Object, annotations_of, name_of
from gpunode.model.engine import NVIDIA
from gpunode.model.settings import MOST_REPLICAS
from gpunode.model.toolkit.install import PACKAGED_DIRECTORY
from gpunode.rules.cluster.model import device_plugin_config
from gpunode.rules.cluster.model.gpu_resources import GPU, plugin_container
from gpunode.rules.cluster.model.node_needs import ENVVAR, NodeNeeds
from gpunode.rules.rule import NotCheckedError

IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"
NAMESPACE, NAME = "kube-system", "nvidia-device-plugin"
FULL_NAME = f"{NAMESPACE}/{NAME}"
PRESENT = "nvidia.com/gpu.present"  # The plugin's own chart selects its Nodes by it too.
# On a Node, this label selects the DaemonSet that has that number of replicas. It is also an annotation of
# the pods, so that a new number replaces them: the plugin reads its file only as it starts.
REPLICAS = "gpunode/time-slicing"
CONFIG_PREFIX = "time-slicing-"

_CONFIG_DIRECTORY, _CONFIG = "/etc/nvidia-device-plugin", "config.yaml"
_APP, _INSTANCE = "app.kubernetes.io/name", "app.kubernetes.io/instance"
_MAIN, _OTHER = "gpunode", "gpunode-time-slicing"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SOCKETS, _SPECS = "/var/lib/kubelet/device-plugins", "/var/run/cdi"


@dataclass(frozen=True)
class HostSettings:
    """The plugin settings that depend on the hosts. The defaults suit an unmodified toolkit."""

    runtime_class: str = NVIDIA
    strategies: tuple[str, ...] = (ENVVAR,)
    sys_admin: bool = False
    driver_root: str = ""  # Empty where the plugin need not see it.
    dev_root: str = ""  # Empty where it is the driver root.
    cdi_hook: str = ""  # Empty where it is the packaged one.

    @property
    def uses_cdi(self) -> bool:
        return any(strategy.startswith("cdi-") for strategy in self.strategies)

    @classmethod
    def of(cls, needs: NodeNeeds, earlier: tuple[str, ...] = ()) -> "HostSettings":
        """Derive a host's settings. `earlier` strategies stay while they work and no setting names others."""
        stays = earlier and not needs.host.settings.device_list_strategy and all(map(needs.serves, earlier))
        chosen = cls(needs.runtime_class, earlier if stays else needs.strategies)
        directory = needs.toolkit.directory if needs.toolkit and chosen.uses_cdi else PACKAGED_DIRECTORY
        return dataclasses.replace(
            chosen,
            sys_admin=needs.plugin_needs_sys_admin,
            driver_root=needs.driver_root if chosen.uses_cdi or needs.driver_root != "/" else "",
            dev_root="" if needs.dev_root == needs.driver_root else needs.dev_root,
            cdi_hook="" if directory == PACKAGED_DIRECTORY else f"{directory}/nvidia-ctk",
        )


@dataclass(frozen=True)
class Deployment:
    """A main DaemonSet, and one more for each other number of replicas.

    No manifest names a Node, so a Node's new number replaces only its own pod.
    """

    hosts: HostSettings = HostSettings()
    image: str = IMAGE
    replicas: int = 1  # Of the Nodes without the label.
    others: frozenset[int] = frozenset()
    heeds_label: bool = True  # Older releases' DaemonSet does not, and a change would replace its pods.

    @classmethod
    def read(cls, daemon_sets: Mapping[str, Object], config_map: Object | None) -> "Deployment":
        """Read what an earlier run deployed. That run may have written only some of the objects."""
        found = cls()
        template = daemon_sets[FULL_NAME]["spec"]["template"] if FULL_NAME in daemon_sets else {}
        if template and (container := plugin_container(template["spec"])):
            env = {entry["name"]: entry.get("value", "") for entry in container.get("env", [])}
            added = container.get("securityContext", {}).get("capabilities", {}).get("add", [])
            hosts = HostSettings(
                template["spec"].get("runtimeClassName", NVIDIA),
                tuple(env.get("DEVICE_LIST_STRATEGY", ENVVAR).split(",")),
                "SYS_ADMIN" in added,
                *(env.get(f"NVIDIA_{name}", "") for name in ("DRIVER_ROOT", "DEV_ROOT", "CDI_HOOK_PATH")),
            )
            replicas = number_in(annotations_of(template).get(REPLICAS, "")) or 1
            heeds_label = REPLICAS in str(template["spec"].get("affinity"))  # A user may have added another.
            found = cls(hosts, container["image"], replicas, heeds_label=heeds_label)
        others = frozenset(filter(None, map(_number_of_daemon_set, daemon_sets)))
        found = dataclasses.replace(found, others=others)
        try:
            config = device_plugin_config.parse((config_map or {})["data"][_CONFIG])
        except (KeyError, device_plugin_config.BadConfigError, NotCheckedError):
            return found
        return dataclasses.replace(found, replicas=config.sharing.replicas.get(GPU, 1))

    def serves(self, replicas: int) -> bool:
        """Return whether a Node that is labelled with this number gets it."""
        return replicas == self.replicas or (replicas in self.others and self.heeds_label)

    @property
    def config_map(self) -> Object:
        data = {f"{config_name(number)}.yaml": config_text(number) for number in sorted(self.others)}
        return {**_named("v1", "ConfigMap", NAME), "data": {_CONFIG: config_text(self.replicas), **data}}

    @property
    def daemon_sets(self) -> list[Object]:
        """The main one is last, so that the Nodes that it gives up have another to go to."""
        return [*map(self._other_daemon_set, sorted(self.others)), self.daemon_set]

    @property
    def daemon_set(self) -> Object:
        pod_spec = self._pod_spec(_CONFIG)
        if self.heeds_label or self.others:
            rules: list[Object] = [{"key": REPLICAS, "operator": "DoesNotExist"}]
            if self.replicas not in self.others:
                rules.append({"key": REPLICAS, "operator": "In", "values": [str(self.replicas)]})
            terms = [{"matchExpressions": [rule]} for rule in rules]
            pod_spec["affinity"] = {
                "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}},
                **_one_to_a_node(),
            }
        return _daemon_set(NAME, {_APP: NAME, _INSTANCE: _MAIN}, self.replicas, pod_spec)

    def _other_daemon_set(self, replicas: int) -> Object:
        name, label = config_name(replicas), {REPLICAS: str(replicas)}
        pod_spec = self._pod_spec(f"{name}.yaml")
        pod_spec["nodeSelector"] |= label
        pod_spec["affinity"] = _one_to_a_node()
        return _daemon_set(f"{NAME}-{name}", {_APP: NAME, _INSTANCE: _OTHER, **label}, replicas, pod_spec)

    def _pod_spec(self, config: str) -> Object:
        hosts = self.hosts
        env = {
            "CONFIG_FILE": f"{_CONFIG_DIRECTORY}/{config}",
            "DEVICE_LIST_STRATEGY": ",".join(hosts.strategies),
            "NVIDIA_DRIVER_ROOT": hosts.driver_root,
            "NVIDIA_DEV_ROOT": hosts.dev_root,
            "NVIDIA_CDI_HOOK_PATH": hosts.cdi_hook,
            "NVIDIA_VISIBLE_DEVICES": "all",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        }
        volumes: dict[str, tuple[Object, Object]] = {
            "sockets": ({"mountPath": _SOCKETS}, {"hostPath": {"path": _SOCKETS}}),
            "config": ({"mountPath": _CONFIG_DIRECTORY, "readOnly": True}, {"configMap": {"name": NAME}}),
        }
        if hosts.driver_root:
            # A driver container mounts its root anew at each start.
            mount = {"mountPath": "/driver-root", "readOnly": True}
            mount |= {"mountPropagation": "HostToContainer"} if hosts.driver_root != "/" else {}
            volumes["driver-root"] = mount, {"hostPath": {"path": hosts.driver_root, "type": "Directory"}}
        if hosts.uses_cdi:
            volumes["cdi"] = (
                {"mountPath": _SPECS},
                {"hostPath": {"path": _SPECS, "type": "DirectoryOrCreate"}},
            )
        container = {
            "name": "plugin",
            "image": self.image,
            "command": [NAME],
            "env": [{"name": name, "value": value} for name, value in env.items() if value],
            "securityContext": security_context(hosts.sys_admin),
            "volumeMounts": [{"name": name, **mount} for name, (mount, _) in volumes.items()],
        }
        return {
            "runtimeClassName": hosts.runtime_class,
            "priorityClassName": "system-node-critical",
            "automountServiceAccountToken": False,
            "nodeSelector": {PRESENT: "true"},
            # GPU Nodes are often tainted, under any name, to keep other pods off.
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            "containers": [container],
            "volumes": [{"name": name, **source} for name, (_, source) in volumes.items()],
        }


def security_context(sys_admin: bool) -> Object:
    if sys_admin:
        return {"capabilities": {"add": ["SYS_ADMIN"]}}
    return {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def config_text(replicas: int) -> str:
    """Return the plugin's config file. It has no `sharing` for one replica, which the plugin refuses."""
    sharing = f"sharing:\n  timeSlicing:\n    resources:\n    - name: {GPU}\n      replicas: {replicas}\n"
    return "version: v1\n" + (sharing if replicas > 1 else "")


def config_name(replicas: int) -> str:
    return f"{CONFIG_PREFIX}{replicas}"


def number_in(text: str, prefix: str = "") -> int | None:
    """Return the number of replicas that follows the prefix, or None if gpunode would not write this text."""
    digits = text.removeprefix(prefix)
    is_number = digits.isdecimal() and text == f"{prefix}{int(digits)}"
    return int(digits) if is_number and 1 <= int(digits) <= MOST_REPLICAS else None


def is_own_daemon_set(found: Object) -> bool:
    name = name_of(found)
    return bool(name == FULL_NAME or _number_of_daemon_set(name)) and is_ours(found)


def _number_of_daemon_set(full_name: str) -> int | None:
    return number_in(full_name, f"{FULL_NAME}-{CONFIG_PREFIX}")


def _one_to_a_node() -> Object:
    """Make a plugin wait until the one before it has ended, since that removes the socket as it ends.

    Every pod has this, as a single term. Otherwise the scheduler does not retry when the old pod goes.
    """
    instances = {"key": _INSTANCE, "operator": "In", "values": [_MAIN, _OTHER]}
    pods = {"matchLabels": {_APP: NAME}, "matchExpressions": [instances]}
    return {
        "podAntiAffinity": {_REQUIRED: [{"labelSelector": pods, "topologyKey": "kubernetes.io/hostname"}]}
    }


def _daemon_set(name: str, selected: Object, replicas: int, pod_spec: Object) -> Object:
    template = {"metadata": {"labels": selected, "annotations": {REPLICAS: str(replicas)}}, "spec": pod_spec}
    spec = {"selector": {"matchLabels": selected}, "template": template}
    return {**_named("apps/v1", "DaemonSet", name), "spec": spec}


def _named(version: str, kind: str, name: str) -> Object:
    metadata = {"name": name, "namespace": NAMESPACE, "labels": OUR_LABELS}
    return {"apiVersion": version, "kind": kind, "metadata": metadata}
