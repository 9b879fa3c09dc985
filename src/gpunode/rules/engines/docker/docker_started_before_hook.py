import dataclasses
from collections.abc import Iterator
from functools import partial

from gpunode.model.edits import Disruption, Edit, How
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.host_state import HostState
from gpunode.rules.containers import failures
from gpunode.rules.preconditions import require_answers
from gpunode.rules.rule import Fault, Rule


class _Restarted(Docker):
    """A Docker that is always restarted, because a reload does not make it look for the hook again."""

    how: How = "restart"


def _fix(engine: Docker) -> list[Edit]:
    edits = _Restarted(engine.snapshot, engine.settings, engine.unit_name, engine.process).activate({})
    cause = f"Restarting {engine.unit_name} stops its containers, unless live-restore is on"
    return [
        dataclasses.replace(edit, cause=cause)
        if isinstance(edit, Disruption) and edit.disrupts_workloads
        else edit
        for edit in edits
    ]


def _has_refused_gpus(host: HostState, engine: Docker) -> bool:
    errors = [failing.failure.error for failing in failures.current(host) if failing.engine is engine]
    errors += [check.error or "" for check in host.snapshot.containers if check.unit == engine.unit_name]
    return any(failures.NO_GPU_DRIVER_IN_DOCKER in error for error in errors)


def _has_served_gpus(host: HostState, engine: Docker) -> bool:
    """Return whether this dockerd, and not an earlier one, has started a container with --gpus."""
    checks = [check for check in host.snapshot.containers if check.unit == engine.unit_name]
    if any(check.by == "gpus" and check.inside for check in checks):
        return True
    index, since = host.snapshot.gpu_containers, engine.unit and engine.unit.started
    asked = {container.id for container in index.containers if container.grant == "docker"} if index else ()
    starts = (workload.started or 0 for workload in engine.workloads if workload.id in asked)
    return any(since and started > since for started in starts)


def check(host: HostState) -> Iterator[Fault]:
    engines = host.engines_of(Docker)
    for engine in engines:
        hook = engine.live.facts.get("late_hook") if engine.live else None
        if not hook:
            continue
        remedy = f"Restart {engine.unit_name or 'dockerd'}. A reload is not enough."
        fix = partial(_fix, engine)
        if _has_refused_gpus(host, engine) or hook["by"] == "install":
            yield Fault(
                f"Docker started before {hook['path']} was installed, so it refuses `--gpus`.", remedy, fix
            )
        elif hook["by"] != "upgrade" and not _has_served_gpus(host, engine):
            yield Fault(
                f"Docker may need a restart, because {hook['path']} is newer than the running daemon. "
                "Docker looks for that hook only when it starts. No restart is needed if the file replaced "
                "an older copy, which `gpunode verify` can test.",
                remedy,
                fix,
                severity="warning",
                breaks="`docker run --gpus` fails if Docker started without that hook.",
            )
    require_answers(engines)


RULE = Rule(
    id="docker-started-before-hook",
    severity="error",
    meaning="Docker started before the toolkit's hook was installed, and needs a restart to accept `--gpus`.",
    breaks="`docker run --gpus` fails, and so do the GPU reservations of Compose.",
    sign="`docker run --runtime=nvidia` can work while `--gpus` fails, "
    "and `nvidia-container-runtime-hook` is on the PATH.",
    remedy="Restart Docker. With `live-restore` on, its containers keep running.",
    avoid="Reinstalling the toolkit or reloading Docker: neither makes it look for the hook.",
    symptoms=("could not select device driver*with capabilities: [[*gpu",),
    fixed="yes",
    check=check,
    needs="host",
    in_kind_nodes=False,
    explains=("container-without-gpu",),
    parts=("runtime",),
)
