"""A pod of the device plugin, or its template. A flag beats a variable, which beats the config file."""

import posixpath
import re
from collections.abc import Mapping
from functools import cached_property, lru_cache

from gpunode.kube import pod_facts
from gpunode.kube.objects import Object, annotations_of, name_of
from gpunode.model.operator.state import DRIVER, STARTUP_TIMEOUT
from gpunode.onhost.verify.container_bundle import MOUNT_REQUEST
from gpunode.rules.cluster.model import device_plugin_config
from gpunode.rules.cluster.model.device_plugin_config import BadConfigError, Config
from gpunode.rules.cluster.model.gpu_resources import is_gkes_plugin
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.rule import NotCheckedError

CONFIG_LABEL = "nvidia.com/device-plugin.config"
STRATEGIES = ("envvar", "volume-mounts", "cdi-annotations", "cdi-cri")
MIG_STRATEGIES = ("none", "single", "mixed")
STARTING_SECONDS = 120

_parse = lru_cache(maxsize=64)(device_plugin_config.parse)  # Hundreds of Nodes share a few files.


class Plugin:
    def __init__(
        self, view: ClusterView, pod: Object, container: Object, node_labels: Mapping[str, str]
    ) -> None:
        self.view, self.pod, self.container, self.node_labels = view, pod, container, node_labels
        self.name, self.namespace = name_of(pod), pod["metadata"].get("namespace", "")
        self.is_gkes = is_gkes_plugin(container)  # It hands pods their devices and libraries by itself.

    @cached_property
    def settings(self) -> Config:
        """The effective settings. Raises `BadConfigError` where the plugin would refuse them."""
        if self.is_gkes:
            raise NotCheckedError(
                "the Node runs GKE's own device plugin, whose settings gpunode does not read"
            )
        config = self._config()
        given = self._option(self.container, "device-list-strategy")
        strategies = tuple(strategy.strip() for text in given for strategy in text.split(","))
        strategies = strategies or config.strategies
        mig = [config.mig_strategy, *self._option(self.container, "mig-strategy")][-1]
        if unknown := [strategy for strategy in strategies if strategy not in STRATEGIES]:
            raise BadConfigError(f'"{unknown[0]}" is not one of the strategies {", ".join(STRATEGIES)}')
        if mig not in MIG_STRATEGIES:
            raise BadConfigError(f'"{mig}" is not one of the MIG strategies {", ".join(MIG_STRATEGIES)}')
        return Config(strategies, mig, config.sharing)

    @property
    def is_starting(self) -> bool:
        """Whether the pod is so new that it may not have registered with the kubelet yet."""
        if pod_facts.problem(self.pod):
            return False
        is_running = pod_facts.phase(self.pod) == "Running"
        times = self.pod["status"] if is_running else self.pod["metadata"]
        since = times.get("startTime" if is_running else "creationTimestamp")
        # GKE's pod first installs the driver, in an init container.
        limit = STARTUP_TIMEOUT[DRIVER] if self.is_gkes and not is_running else STARTING_SECONDS
        return since is not None and pod_facts.seconds_since(since) < limit

    @property
    def _mounts(self) -> list[str]:
        return [mount["mountPath"].rstrip("/") for mount in self.container.get("volumeMounts") or []]

    @property
    def needs_toolkit(self) -> bool:
        """Whether it relies on the toolkit for NVML, and not on a mounted driver root, CDI or NRI."""
        root = ["/driver-root", *self._option(self.container, "container-driver-root")][-1]
        is_injected = any("cdi.k8s.io/" in key for key in annotations_of(self.pod))
        has_all_devices = (self.container.get("securityContext") or {}).get("privileged")
        return not (self.is_gkes or is_injected or (root in self._mounts and has_all_devices))

    @property
    def asks_by_mount(self) -> bool:
        return any(path.startswith(MOUNT_REQUEST + "/") for path in self._mounts)

    def _data_of(self, name: str) -> dict[str, str] | None:
        found = self.view.fetched("configmaps", name, self.namespace)
        return None if found is None else found.get("data") or {}

    def _variable(self, container: Object, name: str) -> str:
        for entry in reversed(container.get("env") or []):
            if entry["name"] != name:
                continue
            if "valueFrom" not in entry:
                return entry.get("value") or ""
            if not (source := entry["valueFrom"].get("configMapKeyRef")):
                raise NotCheckedError(
                    f"the device plugin gets {name} from a source other than its spec or a ConfigMap"
                )
            return (self._data_of(source["name"]) or {}).get(source["key"], "")
        for source in reversed(container.get("envFrom") or []):
            prefix = source.get("prefix", "")
            if name.startswith(prefix):
                if "configMapRef" not in source:
                    raise NotCheckedError(
                        "the device plugin gets variables from a Secret, and gpunode does not read Secrets"
                    )
                if value := (self._data_of(source["configMapRef"]["name"]) or {}).get(name[len(prefix) :]):
                    return value
        return ""

    def _option(self, container: Object, flag: str, variable: str = "") -> list[str]:
        """Return the non-empty values that a flag is given, or else the value of its variable."""
        line = " ".join([*(container.get("command") or []), *(container.get("args") or [])])
        values = re.findall(rf"""(?:^|\s)--?{flag}[= ]["']?((?:\$\(\w+\)|[^\s"';])+)""", line)
        values = values or [self._variable(container, variable or flag.upper().replace("-", "_"))]

        def expand(found: re.Match[str]) -> str:
            return self._variable(container, found[1] or found[2])

        return list(filter(None, (re.sub(r"\$\((\w+)\)|\$\{?(\w+)\}?", expand, value) for value in values)))

    def _config(self) -> Config:
        paths = self._option(self.container, "config-file")
        if not paths:
            return Config()
        spec = self.pod["spec"]
        for manager in [*(spec.get("initContainers") or []), *spec["containers"]]:
            is_manager = "config-manager" in " ".join(manager.get("command") or [])
            if is_manager and (directories := self._option(manager, "config-file-srcdir")):
                source, files = self._directory(manager, directories[-1])
                name = self._chosen(manager, source, files)
                break
        else:
            source, files = self._directory(self.container, *posixpath.split(paths[-1]))
            name = posixpath.basename(paths[-1])
        if name and name not in files:
            choices = pod_facts.some(files) or "nothing"
            raise BadConfigError(f"{source} has no config named {name} (it has {choices})")
        try:
            return _parse(files[name]) if name else Config()
        except BadConfigError as error:
            raise BadConfigError(f"{name} in {source} is invalid: {error}") from None

    def _directory(self, container: Object, directory: str, file: str = "") -> tuple[str, dict[str, str]]:
        """Return the ConfigMap that is mounted at the directory, in words, and the files that it makes."""
        volumes = {entry["name"]: entry.get("configMap") for entry in self.pod["spec"].get("volumes") or []}
        places = (posixpath.normpath(posixpath.join(directory, file)), posixpath.normpath(directory))
        mounts = {posixpath.normpath(item["mountPath"]): item for item in container.get("volumeMounts") or []}
        mount = next((mounts[place] for place in places if place in mounts), None)
        if not mount or not (volume := volumes.get(mount["name"])):
            raise NotCheckedError("the device plugin's config file does not come from a ConfigMap")
        source, files = f"the ConfigMap {self.namespace}/{volume['name']}", self._data_of(volume["name"])
        if files is None:
            raise BadConfigError(f"{source} does not exist")
        if items := volume.get("items"):
            files = {item["path"]: files[item["key"]] for item in items if item["key"] in files}
        return source, {file: files[mount["subPath"]]} if mount.get("subPath") in files else files

    def _chosen(self, manager: Object, source: str, files: Mapping[str, str]) -> str:
        """Return the config that the Node's label, the default or a fallback names, or "" for none."""
        if not files:
            raise BadConfigError(f"{source} is empty")
        label = [CONFIG_LABEL, *self._option(manager, "node-label")][-1]
        if name := self.node_labels.get(label) or "".join(self._option(manager, "default-config")[-1:]):
            return name
        for fallback in ",".join(self._option(manager, "fallback-strategies")).split(","):
            if fallback == "named" and "default" in files:
                return "default"
            if fallback == "single" and len(files) == 1:
                return next(iter(files))
            if fallback == "empty":
                return ""
        raise BadConfigError(f"the Node has no {label} label, and {source} has no default config")
