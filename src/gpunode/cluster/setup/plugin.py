"""The device plugin as gpunode deploys it: its settings, and the two objects that carry them."""

import dataclasses
from dataclasses import dataclass

from gpunode.kube.objects import Object, annotations_of
from gpunode.model.engine import NVIDIA
from gpunode.model.toolkit.install import PACKAGED_DIRECTORY
from gpunode.rules.cluster.model import device_plugin_config
from gpunode.rules.cluster.model.gpu_resources import GPU, plugin_container
from gpunode.rules.cluster.model.node_needs import ENVVAR, NodeNeeds
from gpunode.rules.rule import NotCheckedError

IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"
NAMESPACE, NAME = "kube-system", "nvidia-device-plugin"
FULL_NAME = f"{NAMESPACE}/{NAME}"
PRESENT = "nvidia.com/gpu.present"  # The plugin's own chart selects its Nodes by it too.
OUR_LABELS = {"app.kubernetes.io/managed-by": "gpunode"}

_CONFIG_DIRECTORY, _CONFIG = "/etc/nvidia-device-plugin", "config.yaml"
# The plugin reads its file only as it starts. A change of this annotation replaces its pods.
_REPLICAS = "gpunode/time-slicing"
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
    hosts: HostSettings = HostSettings()
    image: str = IMAGE
    replicas: int = 1

    @classmethod
    def read(cls, daemon_set: Object | None, config_map: Object | None) -> "Deployment":
        """Read what an earlier run deployed. That run may have written only one of the two objects."""
        found = cls()
        template = daemon_set["spec"]["template"] if daemon_set else {}
        if template and (container := plugin_container(template["spec"])):
            env = {entry["name"]: entry.get("value", "") for entry in container.get("env", [])}
            added = container.get("securityContext", {}).get("capabilities", {}).get("add", [])
            hosts = HostSettings(
                template["spec"].get("runtimeClassName", NVIDIA),
                tuple(env.get("DEVICE_LIST_STRATEGY", ENVVAR).split(",")),
                "SYS_ADMIN" in added,
                *(env.get(f"NVIDIA_{name}", "") for name in ("DRIVER_ROOT", "DEV_ROOT", "CDI_HOOK_PATH")),
            )
            noted = annotations_of(template).get(_REPLICAS, "")
            found = cls(hosts, container["image"], int(noted) if noted.isdecimal() else 1)
        try:
            config = device_plugin_config.parse((config_map or {})["data"][_CONFIG])
        except (KeyError, device_plugin_config.BadConfigError, NotCheckedError):
            return found
        return dataclasses.replace(found, replicas=config.sharing.replicas.get(GPU, 1))

    @property
    def config_map(self) -> Object:
        return {**_named("v1", "ConfigMap"), "data": {_CONFIG: config_text(self.replicas)}}

    @property
    def daemon_set(self) -> Object:
        selected = {"app.kubernetes.io/name": NAME, "app.kubernetes.io/instance": "gpunode"}
        metadata = {"labels": selected, "annotations": {_REPLICAS: str(self.replicas)}}
        template = {"metadata": metadata, "spec": self._pod_spec()}
        spec = {"selector": {"matchLabels": selected}, "template": template}
        return {**_named("apps/v1", "DaemonSet"), "spec": spec}

    def _pod_spec(self) -> Object:
        hosts = self.hosts
        env = {
            "CONFIG_FILE": f"{_CONFIG_DIRECTORY}/{_CONFIG}",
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


def _named(version: str, kind: str) -> Object:
    metadata = {"name": NAME, "namespace": NAMESPACE, "labels": OUR_LABELS}
    return {"apiVersion": version, "kind": kind, "metadata": metadata}
