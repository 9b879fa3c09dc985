"""The cgroup drivers of a containerd's handlers and of its kubelet, and the edits that align them."""

from dataclasses import dataclass
from functools import partial

from gpunode.formats import toml
from gpunode.model.edits import Edit, NoSafeFixError, SetToml
from gpunode.model.engine import RUNC_SHIM, is_nvidia
from gpunode.model.engines.containerd import handlers as containerd_handlers
from gpunode.model.engines.containerd.config import RUNTIMES, Config
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.k3s.template_edits import TemplateEdit, with_runcs_driver
from gpunode.model.engines.kubelet_cgroups import POD_CGROUPS, uses_systemd
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import Cri, Snapshot
from gpunode.model.snapshot.reads import Reads

WithContainerd = Containerd | Embedded | K3sFamily

_ONLY_IN_V1 = "/sys/fs/cgroup/memory/tasks"
READS = Reads(paths=tuple(("stamp", path) for path in (*POD_CGROUPS[True], *POD_CGROUPS[False], _ONLY_IN_V1)))


@dataclass(frozen=True)
class Drivers:
    """SystemdCgroup of runc and of each nvidia handler. None where it is unset, which means cgroupfs."""

    of: dict[str, bool | None]
    default: str

    def unlike(self, is_systemd: bool) -> list[str]:
        """List the nvidia handlers whose driver differs from the given one."""
        return [name for name, value in self.of.items() if is_nvidia(name) and bool(value) != is_systemd]


def as_written(config: Config) -> Drivers:
    runtimes, default = {**containerd_handlers.runtimes_of(config)}, containerd_handlers.default_of(config)
    if not is_nvidia(default):
        runtimes["runc"] = containerd_handlers.model_of(config)  # It may go by another name, such as crun.
    of = {
        name: containerd_handlers.systemd_cgroup(config, runtime)
        for name, runtime in runtimes.items()
        if (name == "runc" or is_nvidia(name)) and _is_runc_shim(toml.lookup(runtime, ("runtime_type",)))
    }
    return Drivers(of, default)


def as_running(live: Cri) -> Drivers:
    """Return the running containerd's drivers. Its answer does not distinguish false from unset."""
    handlers = {name: handler for name, handler in live.handlers.items() if _is_runc_shim(handler.shim)}
    if live.default in handlers and not is_nvidia(live.default):
        handlers["runc"] = handlers[live.default]
    names = [name for name in handlers if name == "runc" or is_nvidia(name)]
    return Drivers({name: handlers[name].systemd_cgroup or None for name in names}, live.default)


def _is_runc_shim(shim: object) -> bool:
    return ".runc." in str(shim or RUNC_SHIM)


def has_cgroup_v1(snapshot: Snapshot) -> bool:
    return snapshot.live and snapshot.changed_at(_ONLY_IN_V1) is not None


def kubelet_uses_systemd(host: HostState, engine: WithContainerd) -> bool | None:
    """Return whether this engine's kubelet uses systemd; None if none is known, or it had both this boot."""
    snapshot = host.snapshot
    if not snapshot.live or (isinstance(engine, Containerd) and not _serves_the_kubelet(host, engine)):
        return None
    return uses_systemd(snapshot)


def _serves_the_kubelet(host: HostState, engine: Containerd) -> bool:
    unit = host.snapshot.units.get("kubelet.service")
    is_alone = host.installed == [engine] and not host.settings.runtimes
    has_pods = any(workload.namespace == "k8s.io" for workload in engine.workloads)
    return unit is not None and unit.meant_to_run and (is_alone or has_pods)


def set_driver(engine: WithContainerd, handler: str, is_systemd: bool) -> list[Edit]:
    if isinstance(engine, K3sFamily):
        return _set_in_k3s(engine, handler, is_systemd)
    edits = engine.containerd.set_cgroup_driver(handler, is_systemd)
    if isinstance(engine, Containerd):
        return edits
    placed = [change for edit in edits if isinstance(edit, SetToml) for change in engine.place(edit)]
    if engine.how == "watch":
        # The health check could not tell the containerd on the old files from the restarted containerd.
        paths = " and ".join(edit.path for edit in edits if isinstance(edit, SetToml))
        raise NoSafeFixError(
            f"gpunode could not check this change, because {engine.title} restarts its containerd by "
            f"itself. Set SystemdCgroup = {toml.literal(is_systemd)} for {handler} in {paths} by hand."
        )
    return placed


def _set_in_k3s(engine: K3sFamily, handler: str, is_systemd: bool) -> list[Edit]:
    imports, template, path = engine.imports, engine.template, engine.template_path
    if handler == "runc":
        raise NoSafeFixError(
            f"{engine.title} chooses the cgroup driver of runc by itself. Remove cgroup-driver from "
            f"kubelet-arg, and remove any fixed SystemdCgroup from {path}."
        )
    if handler in imports.handlers:
        layer = imports.config.layer_for((*RUNTIMES, handler))
        values = containerd_handlers.with_cgroup_driver(handler, is_systemd, imports.config)
        return [SetToml(layer.file.path, {(*layer.key, *key): value for key, value in values.items()})]
    if handler in template.users_handlers and with_runcs_driver(handler, template) != template.text:
        return [TemplateEdit(path, change=partial(with_runcs_driver, handler))]
    if handler in template.users_handlers or not template.extends_base:
        raise NoSafeFixError(
            f"gpunode cannot safely edit this part of {path}. In that file, give {handler} the same "
            f"SystemdCgroup as runc, and then restart {engine.unit_name}."
        )
    raise NoSafeFixError(
        f"Releases of {engine.title} from before October 2023 do not set SystemdCgroup for the runtimes "
        f"that they detect. Upgrade {engine.title}."
    )
