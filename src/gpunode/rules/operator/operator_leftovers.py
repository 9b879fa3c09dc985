from collections.abc import Iterator
from functools import partial

from gpunode.model.node import Node
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import DRIVER_ROOT, MODE
from gpunode.rules.operator.removal import move_to_packaged, packaged_toolkit
from gpunode.rules.preconditions import require_operator_traces
from gpunode.rules.rule import Fault, Rule


def _what_it_lacks(node: Node, toolkit: Toolkit) -> str:
    root = str(toolkit.value(DRIVER_ROOT) or "").rstrip("/")
    if root and node.driver and not node.driver.library.startswith(root + "/"):
        return f" That toolkit looks for the driver in {root}, where there is none."
    if toolkit.value(MODE) == "cdi" and not node.operator.has_management_spec:
        return " That toolkit needs a CDI spec that only the Operator writes."
    return ""


def check(node: Node) -> Iterator[Fault]:
    require_operator_traces(node)
    for engine in node.engines if node.operator.in_state("left over") else []:
        if left := node.operator.handlers_on_its_binaries(engine):
            toolkit, packaged = next(iter(left.values())), packaged_toolkit(engine)
            lack = _what_it_lacks(node, toolkit)
            yield Fault(
                f"{engine.name} takes {' and '.join(sorted(left))} from {toolkit.folder}, "
                f"but the GPU Operator has no pod on this host.{lack}",
                "If the Operator is gone for good, point the engine at "
                f"{packaged.binary if packaged else 'the packaged toolkit'}. "
                "Keep the folder until every pod that it started has ended.",
                partial(move_to_packaged, node, engine),
                "error" if lack else None,
                on_request=True,
                breaks="GPU pods on that handler fail to start."
                if lack
                else "Nothing now, but nothing upgrades that toolkit.",
            )


RULE = Rule(
    id="operator-leftovers",
    severity="warning",
    meaning="The GPU Operator is gone, but an engine still uses the toolkit that it installed.",
    breaks="GPU pods fail where that toolkit looks for the Operator's driver or spec, and nothing upgrades "
    "it.",
    sign="`crictl info` names `/usr/local/nvidia/toolkit`, and `kubectl get pods -A` has no toolkit pod on "
    "this Node.",
    remedy="Point the engine at the packaged toolkit, and move the folder aside once no container uses it.",
    avoid="Deleting `/usr/local/nvidia` under running containers: they need it to stop.",
    symptoms=(
        "fork/exec /usr/local/nvidia/toolkit/*: no such file or directory",
        "nvidia-container-cli.real: initialization error: change root failed",
    ),
    vague_symptoms=("nvidia-container-cli.real:", "nvidia-container-cli.real: initialization error"),
    hints=("/usr/local/nvidia/toolkit", "helm uninstall"),
    cured="on request",
    check=check,
    needs="host",
    parts=("runtime",),
)
