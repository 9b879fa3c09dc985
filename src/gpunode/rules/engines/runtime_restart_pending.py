from collections.abc import Iterator
from functools import partial

from gpunode.model import kind
from gpunode.model.engine import Engine, runs_toolkit_by_default
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import Cri
from gpunode.rules.engines.handlers import is_needed, wanted_handlers
from gpunode.rules.preconditions import require_answers
from gpunode.rules.rule import Fault, Rule


def _has_unloaded_default(host: HostState, engine: Engine, live: Cri) -> bool:
    # kind-host-not-ready covers kind's Docker, and the Operator writes its default anew after each start.
    is_handled_elsewhere = engine is kind.engine_of(host) or host.operator.installer is not None
    return not is_handled_elsewhere and engine.defaults_to_toolkit and not runs_toolkit_by_default(live)


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        live = engine.live
        if live is None:
            continue
        lacking = {
            name: ""
            for name, binary in engine.handlers.items()
            if name in wanted_handlers(host, engine) and engine.locate(binary)
            if name not in live.handlers or not engine.locate(live.handlers[name].binary)
        }
        if any(is_needed(host, engine, name) for name in lacking):
            yield Fault(
                f"The running {engine.name} has no working {' or '.join(lacking)} handler, "
                f"though it would get one from {engine.source}.",
                f"Restart {engine.unit_name}.",
                partial(engine.activate, lacking),
            )
        wanted = host.settings.default_runtime
        if wanted is False and engine is kind.engine_of(host):
            continue  # The setting is meant for the pods in the kind nodes.
        if wanted == engine.defaults_to_toolkit != runs_toolkit_by_default(live):
            yield Fault(
                f"The running {engine.name} defaults to {live.default}; its files "
                f"say {engine.default_handler}"
                + (", with another binary." if engine.default_handler == live.default else "."),
                f"Restart {engine.unit_name}.",
                partial(engine.activate, {}, engine.default_handler),
            )
        elif wanted is None and _has_unloaded_default(host, engine, live) and not lacking:
            yield Fault(
                f"The running {engine.name} defaults to {live.default}, but after its next start it will "
                f"default to {engine.default_handler}.",
                "If that is meant, set gpu_default_runtime=true, and apply loads it.",
                severity="warning",
                breaks="Nothing now. After the next start, every new pod will go through the toolkit.",
            )
    require_answers(host.engines)


RULE = Rule(
    id="runtime-restart-pending",
    severity="error",
    meaning="The engine's files or its detection give what is wanted, but it started before they did.",
    breaks="The running engine lacks the handler or the default that its files give.",
    sign="The file has the nvidia entry, and `crictl info` or `docker info` does not.",
    remedy="Validate the file, then restart the engine. For Docker a reload is mostly enough.",
    avoid="`systemctl daemon-reload`, which is not needed and can take GPUs from running containers; or "
    "restarting Docker without live-restore, which stops them.",
    symptoms=(
        'no runtime for "nvidia" is configured',
        "unknown or invalid runtime name: nvidia",
        "Unknown runtime specified nvidia",
        "could not select device driver*with capabilities: [[*gpu",
    ),
    hints=(
        "nvidia-ctk runtime configure",
        "Wrote updated config",
        "It is recommended that * daemon be restarted",
    ),
    fixed="yes",
    check=check,
    needs="host",
    parts=("runtime",),
)
