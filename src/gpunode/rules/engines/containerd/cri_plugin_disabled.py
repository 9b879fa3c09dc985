from collections.abc import Iterator
from functools import partial

from gpunode.model.edits import Edit, NoSafeFixError, Notice
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.containerd.mistakes import without_cri_disabled
from gpunode.model.engines.containerd.state import CRI_DISABLED
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.host_state import HostState
from gpunode.rules.engines.cgroups import as_written
from gpunode.rules.rule import Fault, Rule

CGROUPFS = (
    "CRI will start with the cgroupfs driver. If the kubelet uses the systemd driver, as it does under "
    "kubeadm, run `gpunode apply` again once the kubelet is up."
)


def _fix(engine: Containerd) -> list[Edit]:
    if engine.snapshot.live and not engine.is_meant_for_pods:
        raise NoSafeFixError(
            "gpunode leaves CRI off, because no kubelet.service runs here. If pods should use this "
            f"containerd anyway, set gpu_runtimes={engine.name} and gpu_fix={CRI_DISABLED}."
        )
    changes = ((file, without_cri_disabled(file.data)) for file in engine.config.files)
    edits: list[Edit] = [engine.edit(file, values) for file, values in changes if values or file.fixes]
    if engine.live or not engine.snapshot.live:
        return edits
    if engine.serves_pods and not as_written(engine.config).of.get("runc"):
        edits.append(Notice(CGROUPFS))
    return [*edits, *engine.activate({})]


def _files_that_disable(engine: Embedded | K3sFamily) -> list[str]:
    """List the files that disable CRI. `containerd config dump` may have copied that from Docker's."""
    config = engine.containerd.config if isinstance(engine, Embedded) else engine.imports.config
    tables = {file.path: file.data for file in config.files}
    if isinstance(engine, K3sFamily):
        disabled = engine.template.values.get(("disabled_plugins",))
        if isinstance(disabled, list):
            tables[engine.template_path] = {"disabled_plugins": list(map(str, disabled))}
    return [path for path, data in tables.items() if without_cri_disabled(data)]


def _in_distributions(host: HostState) -> Iterator[Fault]:
    for engine in [*host.engines, *host.engines_without_pods]:
        is_idle = isinstance(engine, Embedded) and host.snapshot.live and engine.process is None
        if engine.live or not isinstance(engine, Embedded | K3sFamily):
            continue
        if engine not in host.engines and (is_idle or isinstance(engine, K3sFamily)):
            continue  # Its pods, if it has any, are another engine's.
        for path in _files_that_disable(engine):
            yield Fault(
                f"disabled_plugins in {path} turns CRI off for the containerd of {engine.title}.",
                f"Remove the CRI entry from disabled_plugins, and restart {engine.unit_name}. If the GPU "
                "Operator wrote the entry, first add RUNTIME_CONFIG_SOURCE=file to toolkit.env in its "
                "chart.",
            )


def _fault(host: HostState, engine: Containerd) -> Fault:
    is_named = engine.name in (host.settings.runtimes or ())
    is_asked_for = host.snapshot.live and engine.serves_pods
    has_pods = engine.live is not None and any(pod.namespace == "k8s.io" for pod in engine.workloads)
    is_needed = (
        is_named or is_asked_for or has_pods or (engine.is_meant_for_pods and host.installed == [engine])
    )
    when = " from its next start" if engine.live else ""
    return Fault(
        f"containerd runs no pods{when}, because disabled_plugins turns CRI off for {engine.config_path}.",
        "If a kubelet should use this containerd, remove the CRI entry from disabled_plugins"
        + ("." if engine.live else f", and restart {engine.unit_name}."),
        partial(_fix, engine),
        severity=None if is_needed else "advice",
        on_request=True,
        breaks=None
        if is_needed
        else "Nothing, unless a kubelet should use this containerd. Under Docker, CRI is normally off.",
    )


def check(host: HostState) -> Iterator[Fault]:
    yield from _in_distributions(host)
    for engine in [*host.engines, *host.engines_without_pods]:
        if isinstance(engine, Containerd) and (engine.config.cri_disabled or engine.files_that_disable_cri):
            yield _fault(host, engine)


RULE = Rule(
    id=CRI_DISABLED,
    severity="error",
    meaning="containerd's CRI plugin is off, which is how Docker's package installs it.",
    breaks="A kubelet cannot use this containerd, so the Node does not become Ready.",
    sign="`ctr plugins ls | grep cri` shows no io.containerd.grpc.v1 plugin.",
    remedy="Remove the entry from the file that the kubelet's containerd reads. Under Docker it is normal.",
    avoid="Changing Docker's containerd on a k3s, RKE2 or k0s node: those run one of their own.",
    symptoms=("unknown service runtime.v1.RuntimeService", "unknown service runtime.v1alpha2.RuntimeService"),
    hints=('disabled_plugins = ["cri"]',),
    explains=("runtime-not-running", "runtime-not-found"),
    fixed="on request, for a standalone containerd",
    check=check,
    parts=("runtime",),
)
