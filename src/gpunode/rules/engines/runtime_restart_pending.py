from collections.abc import Iterator
from functools import partial

from gpunode.model import kind
from gpunode.model.engine import Engine, runs_toolkit_by_default
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import Cri
from gpunode.rules.engines.handlers import is_needed, wanted_handlers
from gpunode.rules.preconditions import require_answers
from gpunode.rules.rule import Fault, Rule


def _has_unloaded_default(host: HostState, engine: Engine, live: Cri) -> bool:
    # kind-host-not-ready covers kind's Docker, and the Operator writes its default anew after each start.
    is_handled_elsewhere = engine is kind.engine_of(host) or host.operator.installer is not None
    return not is_handled_elsewhere and engine.defaults_to_toolkit and not runs_toolkit_by_default(live)


def _lacks(engine: Engine, lacking: list[str]) -> str:
    names = " or ".join(f'"{name}"' for name in lacking)
    problem = f"The running {engine.title} has no working {names} runtime."
    if isinstance(engine, K3sState) and engine.uses_detected and engine.detected.keys() >= set(lacking):
        binaries = " and ".join(engine.detected[name] for name in lacking)
        return f"{problem} {engine.title} looks for {binaries} only when it starts."
    return f"{problem} It has not yet loaded that runtime from {engine.source}."


def _remedy(engine: Engine) -> str:
    verb = "Reload" if isinstance(engine, Docker) and engine.how == "reload" else "Restart"
    return f"{verb} {engine.unit_name or engine.title}."


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        live = engine.live
        if live is None:
            continue
        noun = engine.workload_noun
        lacking = {
            name: ""
            for name, binary in engine.handlers.items()
            if name in wanted_handlers(host, engine) and engine.locate(binary)
            if name not in live.handlers or not engine.locate(live.handlers[name].binary)
        }
        if any(is_needed(host, engine, name) for name in lacking):
            yield Fault(
                _lacks(engine, list(lacking)),
                _remedy(engine),
                partial(engine.activate, lacking),
                breaks=f"{noun.capitalize()}s that ask for that runtime cannot start, or get no GPU.",
            )
        wanted = host.settings.default_runtime
        if wanted is False and engine is kind.engine_of(host):
            continue  # The setting is meant for the pods in the kind nodes.
        if wanted == engine.defaults_to_toolkit != runs_toolkit_by_default(live):
            yield Fault(
                f"The running {engine.title} defaults to {live.default}, but its config now sets "
                f"{engine.default_handler}"
                + (", with another binary." if engine.default_handler == live.default else "."),
                _remedy(engine),
                partial(engine.activate, {}, engine.default_handler),
                breaks=f"New {noun}s that name no runtime still get the old default.",
            )
        elif wanted is None and _has_unloaded_default(host, engine, live) and not lacking:
            yield Fault(
                f"The running {engine.title} defaults to {live.default}, but after its next start it will "
                f"default to {engine.default_handler}.",
                "If you want the new default, set gpu_default_runtime=true and run `gpunode apply`.",
                severity="warning",
                breaks=f"Nothing now. After the next start, every new {noun} will go through the toolkit.",
            )
    require_answers(host.engines)


RULE = Rule(
    id="runtime-restart-pending",
    severity="error",
    meaning='The container engine has not yet loaded its "nvidia" runtime or its new default runtime.',
    breaks="Pods and containers cannot use the new runtime or the new default until the engine loads it.",
    sign="The file has the nvidia entry, and `crictl info` or `docker info` does not.",
    remedy="Validate the config file, and then restart the engine. For Docker, a reload is usually enough.",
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
