from collections.abc import Iterator
from functools import partial

from gpunode.model.host_state import HostState
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import MODE
from gpunode.rules.operator.removal import move_to_packaged, packaged_toolkit
from gpunode.rules.preconditions import require_operator_traces
from gpunode.rules.rule import Fault, Rule


def _what_it_lacks(host: HostState, toolkit: Toolkit) -> str:
    root = toolkit.driver_root
    if root and host.driver and not host.driver.library.startswith(root + "/"):
        return f" That toolkit looks for the driver in {root}, where there is none."
    if toolkit.value(MODE) == "cdi" and not host.operator.has_management_spec:
        return " That toolkit needs a CDI spec that only the Operator writes."
    return ""


def check(host: HostState) -> Iterator[Fault]:
    require_operator_traces(host)
    for engine in host.engines if host.operator.in_state("left over") else []:
        if left := host.operator.handlers_on_its_binaries(engine):
            toolkit, packaged = next(iter(left.values())), packaged_toolkit(engine)
            lack = _what_it_lacks(host, toolkit)
            yield Fault(
                f"{engine.name} takes {' and '.join(sorted(left))} from {toolkit.directory}, "
                f"but the GPU Operator has no pod on this host.{lack}",
                "If the Operator is gone for good, point the engine at "
                f"{packaged.binary if packaged else 'the packaged toolkit'}. "
                "Keep the directory until every pod that it started has ended.",
                partial(move_to_packaged, host, engine),
                on_request=True,
                breaks="Nothing now, but nothing upgrades that toolkit.",
            ).rated("error", "GPU pods on that handler fail to start.", when=bool(lack))


RULE = Rule(
    id="operator-leftovers",
    severity="warning",
    meaning="The GPU Operator is gone, but an engine still uses the toolkit that it installed.",
    breaks="GPU pods fail where that toolkit looks for the Operator's driver or spec, and nothing upgrades "
    "it.",
    sign="`crictl info` names `/usr/local/nvidia/toolkit`, and `kubectl get pods -A` has no toolkit pod on "
    "this Node.",
    remedy="Point the engine at the packaged toolkit, "
    "and move the directory aside once no container uses it.",
    avoid="Deleting `/usr/local/nvidia` under running containers: they need it to stop.",
    symptoms=(
        "fork/exec /usr/local/nvidia/toolkit/*: no such file or directory",
        "nvidia-container-cli.real: initialization error: change root failed",
    ),
    vague_symptoms=("nvidia-container-cli.real:", "nvidia-container-cli.real: initialization error"),
    hints=("/usr/local/nvidia/toolkit", "helm uninstall"),
    fixed="on request",
    check=check,
    needs="host",
    parts=("runtime",),
)
