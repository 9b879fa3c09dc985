from collections.abc import Iterator

from gpunode.model.engines.containerd import deprecated
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        if not isinstance(engine, Containerd | Embedded) or engine.config.merges_deeply:
            continue
        if reasons := "; ".join(deprecated.refusals(engine.config.cri)):
            is_certain = engine.config.knows_release
            yield Fault(
                f"containerd 1.x does not load CRI from {engine.source}: {reasons}.",
                f"Remove the deprecated settings before {engine.title} restarts. "
                "The new keys, in a runtime's options, are BinaryName, Root, SystemdCgroup and NoPivotRoot.",
                severity=None if is_certain else "warning",
                breaks=None if is_certain else "If the host has containerd 1.x, it runs no pod.",
            )


RULE = Rule(
    id="containerd-config-rejected",
    severity="error",
    meaning="Deprecated settings contradict the other ones, so containerd 1.x does not load CRI.",
    breaks="From its next start containerd runs no pod, although the service is active.",
    sign="`ctr plugins ls` shows `error` for `cri`, and containerd's journal says `invalid plugin config`.",
    remedy="Remove the deprecated setting that the journal names, and use its successor.",
    avoid="Replacing the file with a default one, "
    "which loses its registries, data directory and cgroup driver.",
    symptoms=(
        "only works for runtime io.containerd.runtime.v1.linux",
        "conflicting definitions: configuration includes both `untrusted_workload_runtime`",
        "`mirrors` cannot be set when `config_path` is provided",
    ),
    check=check,
    explains=("runtime-not-running",),
    parts=("runtime",),
)
