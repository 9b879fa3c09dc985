"""What the GPU Operator's toolkit pod writes, and would write again over any change of ours."""

import fnmatch
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from gpunode.model.edits import NoSafeFixError
from gpunode.model.engine import NVIDIA, Engine
from gpunode.model.microk8s_template import SNAP_DATA
from gpunode.model.snapshot.operator import LockHolder, OperatorPod

MANAGEMENT_SPEC = "*/management.nvidia.com-gpu.*"
GENERATED = (MANAGEMENT_SPEC, "*/k8s.device-plugin.nvidia.com-*", "*/toolkit/nvidia-*", "*/toolkit/.config/*")
# For each RUNTIME, the file and the drop-in that it writes unless told otherwise.
USUAL_FILES = {
    "containerd": ("/etc/containerd/config.toml", "/etc/containerd/conf.d/99-nvidia.toml"),
    "crio": ("/etc/crio/crio.conf", "/etc/crio/crio.conf.d/99-nvidia.conf"),
    "docker": ("/etc/docker/daemon.json",),
}
# Where the guides of k0s and MicroK8s have it write.
DISTRIBUTIONS_FILES = (
    "/etc/k0s/containerd.toml",
    "/etc/k0s/containerd.d/nvidia.toml",
    f"{SNAP_DATA}/args/containerd-template.toml",
)
WITH_CONTAINERD = ("k3s", "rke2", "k0s", "microk8s")
# In each of these, the first that is set wins.
CONFIG = ("RUNTIME_CONFIG", "CONTAINERD_CONFIG", "DOCKER_CONFIG", "CRIO_CONFIG")
HANDLER = ("NVIDIA_RUNTIME_NAME", "CONTAINERD_RUNTIME_CLASS", "DOCKER_RUNTIME_NAME")
AS_DEFAULT = ("NVIDIA_RUNTIME_SET_AS_DEFAULT", "CONTAINERD_SET_AS_DEFAULT", "DOCKER_SET_AS_DEFAULT")
GO_TRUE = ("1", "t", "true")


def restart_advice(pod: OperatorPod | None) -> str:
    if pod is None:
        return "restart the nvidia-container-toolkit-daemonset pod of this node"
    return f"restart the Operator's toolkit pod with `kubectl -n {pod.namespace} delete pod {pod.name}`"


@dataclass(frozen=True)
class Installer:
    """The installer in the toolkit's pod. While it is down, its settings are assumed to be the usual."""

    holder: LockHolder | None
    pod: OperatorPod | None

    def _switch(self, *names: str, default: str = "") -> str:
        switches = self.holder.switches if self.holder else {}
        return next((switches[name] for name in names if switches.get(name)), default)

    def _is_on(self, *names: str, default: str = "") -> bool:
        return self._switch(*names, default=default).lower() in GO_TRUE

    @property
    def _paths(self) -> dict[str, str]:
        return self.holder.paths if self.holder else {}

    @property
    def uses_nri(self) -> bool:
        return self._is_on("ENABLE_NRI_PLUGIN")

    @property
    def absent_nri_socket(self) -> str:
        socket = self._paths.get("NRI_SOCKET", "")
        return socket if self.holder and socket in self.holder.absent else ""

    @property
    def writes_cdi_spec(self) -> bool:
        """Whether it writes a CDI spec in the directories where gpunode looks."""
        return self._is_on("CDI_ENABLED", "ENABLE_CDI") and not self._switch("CDI_OUTPUT_DIR")

    @property
    def _runtime(self) -> str:
        return self._switch("RUNTIME", default="docker")

    @property
    def _uses_hook(self) -> bool:
        """Whether it gives CRI-O a hook. Before 25.10 the Operator names no mode, and that is the default."""
        return self._runtime == "crio" and self._switch("CRIO_CONFIG_MODE", default="hook") == "hook"

    @property
    def _files(self) -> tuple[str, ...]:
        if self.holder is None:
            return tuple(path for paths in (*USUAL_FILES.values(), DISTRIBUTIONS_FILES) for path in paths)
        if self.uses_nri or self._uses_hook or self._is_on("NO_RUNTIME_CONFIG"):
            return ()
        top_level = [self._paths[name] for name in CONFIG if name in self._paths][:1]
        given = filter(None, [*top_level, self._paths.get("RUNTIME_DROP_IN_CONFIG")])
        return self._with_aliases(given) or USUAL_FILES.get(self._runtime, ())

    def _with_aliases(self, paths: Iterable[str]) -> tuple[str, ...]:
        aliases = self.holder.aliases if self.holder else {}
        return tuple(name for path in paths for name in (path, *aliases.get(path, [])))

    def file_of(self, engine: Engine) -> str | None:
        """Return the file that it writes and the engine starts from. What k3s renders anew does not count."""
        inputs = engine.config_inputs
        read = [path for path in self._files if path in inputs or posixpath.dirname(path) in inputs]
        return read[-1] if read else None

    def generates(self, path: str) -> bool:
        """Return whether only the installer writes this file. A top-level file is the user's as well."""
        given = self._with_aliases([self._paths.get("RUNTIME_DROP_IN_CONFIG", "")])
        is_drop_in = path in given or posixpath.basename(path).startswith("99-nvidia.")
        is_its_drop_in = is_drop_in and path in self._files
        return is_its_drop_in or any(fnmatch.fnmatch(path, pattern) for pattern in GENERATED)

    def needs_no_handler(self, engine: Engine) -> bool:
        """Return whether pods get GPUs with no nvidia handler. A Docker beside the kubelet needs one."""
        if self.uses_nri or self._uses_hook:
            return self._runtime == ("containerd" if engine.name in WITH_CONTAINERD else engine.name)
        name = self._switch(*HANDLER, default=NVIDIA)
        is_running = engine.live is not None and name in engine.live.handlers
        return name != NVIDIA and is_running and name in engine.handlers and bool(self.file_of(engine))

    def refuse_new_handler(self, engine: Engine) -> None:
        if path := self.file_of(engine):
            raise NoSafeFixError(
                f"gpunode does not edit the NVIDIA runtimes of {engine.title}, because the GPU Operator "
                f"writes them in {path}. To have them written again, {restart_advice(self.pod)}."
            )
        if self.needs_no_handler(engine):
            method, value = "an OCI hook", "cdi.enabled=true"
            if self.uses_nri:
                method, value = "CDI and its NRI plugin", "cdi.nriPluginEnabled=false"
            raise NoSafeFixError(
                'gpunode adds no "nvidia" runtime, because the GPU Operator gives pods their GPUs through '
                f"{method} instead. To have the Operator add the runtime, set {value} in its chart."
            )

    def refuse_default(self, engine: Engine, is_wanted: bool) -> None:
        path = self.file_of(engine)
        if path is None:
            return
        owner = (
            f"gpunode does not change the default runtime of {engine.title}, because the GPU Operator sets "
            f"it in {path}."
        )
        if self.holder and self._is_on(*AS_DEFAULT, default="true") == is_wanted:
            raise NoSafeFixError(
                f"{owner} The Operator's chart already has the right value, so {restart_advice(self.pod)}."
            )
        # The chart itself sets the first under CDI. An older installer knows only its engine's own.
        by_runtime = {"containerd": AS_DEFAULT[1], "docker": AS_DEFAULT[2]}
        usual = by_runtime.get(self._runtime) if self.holder else None
        variable = next(filter(self._switch, AS_DEFAULT), usual or AS_DEFAULT[0])
        value = str(is_wanted).lower()
        raise NoSafeFixError(
            f'{owner} In the Operator\'s chart, add {{name: {variable}, value: "{value}"}} to toolkit.env.'
        )
