from collections.abc import Iterator

from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines_of(K3sFamily):
        if reason := engine.undetected_default:
            yield Fault(
                f"{reason}.",
                f"Before {engine.title} restarts, remove default-runtime, or set it to a runtime whose "
                f"binary is in {', '.join(engine.search_directories)}. Declaring the runtime in a template "
                "is not enough.",
            )


RULE = Rule(
    id="k3s-default-runtime-undetected",
    severity="error",
    meaning="`default-runtime` names a runtime that k3s or RKE2 will not detect, so it will not start.",
    breaks="k3s or RKE2 exits at its next start.",
    sign="`config.yaml` has `default-runtime`, and that runtime's binary is not on the service's PATH.",
    remedy="Install the toolkit in a directory that k3s or RKE2 searches, or remove `default-runtime`.",
    avoid="Declaring the runtime in a template, which does not count as detected.",
    symptoms=("default runtime nvidia* was not found",),
    check=check,
    needs="host",
    explains=("runtime-not-running",),
    parts=("runtime",),
)
