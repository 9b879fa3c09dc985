"""The running containers that a change would leave without their GPUs."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from gpunode.errors import FileError
from gpunode.formats import toml
from gpunode.model.edits import RELOAD, Disruption, Edit
from gpunode.model.engine import NVIDIA, Engine, is_nvidia
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.workloads import Workload
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS, type_problem


def _disruption(subject: str, change: str, workloads: Iterable[Workload]) -> list[Edit]:
    names = tuple(workload.name for workload in workloads)
    cause = f"{change} leaves running containers without a GPU at their next start"
    return [Disruption(subject, cause, names)] if names else []


def _gets_gpus(workload: Workload, values: Mapping[toml.Key, Any]) -> bool:
    by_mount = "volume-mounts" in workload.asks_by and values[ACCEPT_MOUNTS] is True
    takes_variable = workload.privileged or values[ACCEPT_ENVVAR] is True
    return by_mount or ("envvar" in workload.asks_by and takes_variable)


def by_toolkit_values(toolkit: Toolkit, values: Mapping[toml.Key, Any]) -> list[Edit]:
    before: dict[toml.Key, Any] = {key: toolkit.value(key) for key in (ACCEPT_ENVVAR, ACCEPT_MOUNTS)}
    after = {**before, **values}
    changed = " and ".join(key[0] for key in before if before[key] is True and after[key] is not True)
    affected = (
        workload
        for workload in toolkit.snapshot.workloads
        # The Operator's binaries read a file of their own.
        if workload.toolkit and posixpath.basename(posixpath.dirname(workload.toolkit)) != "toolkit"
        if _gets_gpus(workload, before) and not _gets_gpus(workload, after)
    )
    return _disruption(toolkit.config_path, f"Turning {changed} off", affected)


def by_plain_default(engine: Engine) -> list[Edit]:
    affected = (workload for workload in engine.toolkit_users if not workload.handler)
    return _disruption(engine.source, "Making runc the default runtime", affected)


def works(engine: Engine, binary: str) -> bool:
    """Return whether a handler with this binary gives a container its GPUs, as far as files can tell."""
    if (path := engine.locate(binary)) is None:
        return False
    try:
        config = Toolkit(engine.snapshot, path, engine.runtime_environment).config
    except FileError:
        return False
    return not any(type_problem(key, value) for key, value in toml.leaves(config))


def by_next_start(now: Engine, then: Engine) -> list[Edit]:
    """Return the impact of going from what runs now, or would if it is down, to the files of `then`."""
    handlers, default = now.running_handlers

    @cache  # It parses the toolkit's file, and is asked for each container.
    def is_lost(handler: str) -> bool:
        before, after = handlers.get(handler or default), then.handlers.get(handler or then.default_handler)
        return works(now, before or "") and not works(then, after or "")

    could_start = not is_nvidia(default) or works(now, handlers.get(default, ""))
    new_default = then.default_handler
    if could_start and is_nvidia(new_default) and not works(then, then.handlers.get(new_default, "")):
        cause = (
            f'{then.name} could not start any container, because its default runtime "{new_default}" would '
            "lack its binary or a valid config.toml"
        )
        return [Disruption(then.unit_name, cause, now.workload_names, stops_new_pods=True)]
    affected = (
        workload
        for workload in now.toolkit_users
        if any(map(is_lost, ["", NVIDIA] if workload.handler is None else [workload.handler]))
    )
    lost = 'the working "nvidia" runtime' if is_lost(NVIDIA) else '"nvidia" as the default runtime'
    return _disruption(then.source, f"Removing {lost} from {then.name}", affected)


def by_lost_devices(snapshot: Snapshot, paths: Iterable[str]) -> list[Edit]:
    lost = [path for path in paths if path.startswith("/dev/nvidia")]
    affected = (workload for workload in snapshot.workloads if lost and workload.has_gpu_devices)
    return _disruption("/dev", f"Removing {', '.join(lost)}", affected)


def _name_in(scope: str, names_by_id: Mapping[str, str]) -> str:
    long_id = re.search(r"[0-9a-f]{64}", scope)
    if long_id and long_id[0] in names_by_id:
        return names_by_id[long_id[0]]
    return next((name for identity, name in names_by_id.items() if identity in scope), scope)


def by_reload(snapshot: Snapshot) -> list[Edit]:
    """Return the impact of a daemon-reload, which takes the GPUs at once and not at the next start."""
    examined = snapshot.gpu_containers.containers if snapshot.gpu_containers else []
    # Only the examined ones include Podman's, and have Docker's names.
    known = {workload.id: workload.name for workload in snapshot.workloads}
    known |= {container.id: container.name for container in examined}
    names = tuple(_name_in(scope, known) for scope in snapshot.reload_would_cut_off)
    cause = "systemctl daemon-reload takes the GPUs from running containers"
    return [Disruption(RELOAD, cause, names)] if names else []
