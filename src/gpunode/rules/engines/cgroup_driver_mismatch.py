import posixpath
from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.model.edits import Edit, NoSafeFixError, Notice
from gpunode.model.engine import is_nvidia
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.host_state import HostState
from gpunode.model.operator.installer import restart_advice
from gpunode.rules.engines import cgroups
from gpunode.rules.engines.cgroups import Drivers, WithContainerd
from gpunode.rules.rule import Fault, Rule


def _named(is_systemd: bool | None) -> str:
    return "systemd" if is_systemd else "cgroupfs"


def _as_written(engine: WithContainerd) -> list[Drivers]:
    """Return the drivers that the files set. k3s and RKE2 have none: they choose runc's as they start."""
    if isinstance(engine, Embedded):
        return [cgroups.as_written(engine.config)]
    return list(map(cgroups.as_written, engine.readers)) if isinstance(engine, Containerd) else []


def _fix(
    host: HostState, engine: WithContainerd, names: list[str], wanted: bool, in_files: bool
) -> list[Edit]:
    installer, binaries = host.operator.installer, (engine.handlers.get(name, "") for name in names)
    if in_files and installer and any(posixpath.dirname(path).endswith("/toolkit") for path in binaries):
        raise NoSafeFixError(
            "The GPU Operator writes these runtimes, and copies their options from runc. Make sure that "
            f"runc has SystemdCgroup = {toml.literal(wanted)}, and then {restart_advice(installer.pod)}."
        )
    edits = [edit for name in names if in_files for edit in cgroups.set_driver(engine, name, wanted)]
    if engine.live and not cgroups.as_running(engine.live).unlike(wanted):
        return edits  # Only its next start would have been wrong.
    if engine.how == "watch":
        raise NoSafeFixError(
            f"gpunode does not restart {engine.title} for this change. Run "
            f"`systemctl restart {engine.unit_name}`."
        )
    users = [workload for workload in engine.workloads if "runc" in names or workload.toolkit]
    if pods := sorted({user.name.rpartition("/")[0] for user in users if user.namespace == "k8s.io"}):
        edits += [Notice(f"These pods keep their cgroup driver until you recreate them: {', '.join(pods)}.")]
    return [*edits, *engine.activate({})]


def _fault(host: HostState, engine: WithContainerd, drivers: Drivers, in_files: bool) -> Fault | None:
    kubelet, runc = cgroups.kubelet_uses_systemd(host, engine), drivers.of.get("runc")
    wanted = bool(runc) if kubelet is None else kubelet
    names = drivers.unlike(wanted)
    if not names or (kubelet is None and "runc" not in drivers.of):
        return None
    runc_too = "runc" in drivers.of and bool(runc) != wanted
    others = [] if kubelet is None else ["the kubelet"]
    if runc_too:
        names = ["runc", *names]
    elif "runc" in drivers.of:
        others.append("runc")
    where = f"In {engine.source}" if in_files and _as_written(engine) else f"In the running {engine.title}"
    evidence = (
        f"{where}, the cgroup driver of {' and '.join(names)} is {_named(not wanted)}, but the cgroup "
        f"driver of {' and '.join(others)} is {_named(wanted)}."
    )
    if kubelet is None and (runc is None or is_nvidia(drivers.default)):
        if runc is None and is_nvidia(drivers.default):
            return None  # As when only the handler that pods use was ever set up.
        # runc stands for the kubelet only if pods run on it, and someone has set its driver.
        breaks = (
            "Pods may be killed, or fail to start, if their runtime and the kubelet use different cgroup "
            "drivers."
        )
        remedy = "Set SystemdCgroup in each runtime to match the kubelet's cgroupDriver."
        return Fault(evidence, remedy, severity="warning", breaks=breaks)
    is_fatal = not (wanted and cgroups.has_cgroup_v1(host.snapshot))
    # Some users turn SystemdCgroup off so that a daemon-reload leaves their containers the GPUs.
    may_be_meant = any(drivers.of[name] is False for name in names)
    change = f"Set SystemdCgroup = {toml.literal(wanted)} in the options of {' and '.join(names)}, restart"
    return Fault(
        evidence,
        f"{change if in_files else 'Restart'} {engine.unit_name}, and recreate the pods.",
        partial(_fix, host, engine, names, wanted, in_files),
        None if is_fatal else "warning",
        on_request=runc_too or may_be_meant or not is_fatal,
        breaks=None
        if is_fatal
        else "On cgroup v1 the pods still run, but the kubelet may not account for them or limit them.",
    )


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        if not isinstance(engine, WithContainerd):
            continue
        written = _as_written(engine)
        views = [(drivers, True) for drivers in written]
        views += [(cgroups.as_running(engine.live), not written)] if engine.live else []
        if fault := next(filter(None, (_fault(host, engine, *view) for view in views)), None):
            yield fault


RULE = Rule(
    id="cgroup-driver-mismatch",
    severity="error",
    meaning='containerd\'s "nvidia" runtime, runc and the kubelet do not all use the same cgroup driver.',
    breaks="GPU pods are killed after seconds and start again, or do not start at all.",
    sign="`crictl info | grep -E 'BinaryName|SystemdCgroup'` shows that the runtimes differ, "
    "and a GPU pod's /proc/PID/cgroup has `.slice:cri-containerd:`.",
    remedy='Set SystemdCgroup in the "nvidia" runtime to match the kubelet, restart containerd, and '
    "recreate the pods.",
    avoid="Setting SystemdCgroup = false for nvidia alone, to survive a daemon-reload: "
    "its pods then run outside the cgroups that the kubelet limits and watches.",
    symptoms=('expected cgroupsPath to be of format "slice:prefix:name" for systemd cgroups',),
    vague_symptoms=("Pod sandbox changed, it will be killed and re-created",),
    hints=("SystemdCgroup = false", "slice:cri-containerd", "CrashLoopBackOff"),
    fixed="yes; on request where it is set to false, where runc must change too, or on cgroup v1",
    check=check,
    parts=("runtime",),
    reads=cgroups.READS,
)
