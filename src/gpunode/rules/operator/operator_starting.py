from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.model.operator.state import STARTUP_TIMEOUT
from gpunode.rules.preconditions import require_operator_traces
from gpunode.rules.rule import EVERY_PART, Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    require_operator_traces(host)
    # The toolkit follows the driver, so only the first part that is starting is reported.
    for part in host.operator.in_state("starting")[:1]:
        remedy = (
            f"Wait, and run again. The {part.name} may take up to {STARTUP_TIMEOUT[part.name] // 60} minutes."
        )
        if pod := part.pod:
            remedy += (
                f" To watch its progress, run `kubectl -n {pod.namespace} logs -f --all-containers "
                f"{pod.name}`."
            )
        verb = "is" if part.pod or part.name in host.operator.traces.holders else "may be"
        yield Fault(f"The GPU Operator's {part.name} {verb} still starting: {part.evidence}.", remedy)


RULE = Rule(
    id="operator-starting",
    severity="error",
    meaning="The GPU Operator has not finished setting this host up, so gpunode changes nothing yet.",
    breaks="GPU pods cannot start yet.",
    sign="`kubectl -n gpu-operator get pods -o wide` shows new pods in `Init` on this Node, without "
    "restarts.",
    remedy="Wait. Building the driver can take 20 minutes.",
    avoid='Adding the "nvidia" runtime by hand while you wait: the Operator is about to add it.',
    symptoms=(
        'no runtime for "nvidia" is configured',
        "waiting for the driver validations to be ready",
        "waiting for nvidia container stack to be setup",
        "failed to validate the driver, retrying",
    ),
    hints=("gpu-operator", "nvidia-operator-validator", "Init:0/1"),
    check=check,
    needs="host",
    parts=EVERY_PART,
)
