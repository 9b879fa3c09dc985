"""Which of the containers that lately failed still count, and what `explain` makes of their errors."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

from gpunode.model.engine import Engine, runs_toolkit_by_default
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.node import HostState
from gpunode.model.snapshot.failures import Failure, Failures
from gpunode.onhost.collect.failed_containers import RECENT_SECONDS
from gpunode.rules.explain import index, ranking

NO_DRIVER_FILES, IMAGE_TOO_NEW = "nvidia-not-default-runtime", "driver-too-old-for-image"
NO_GPU_DRIVER_IN_DOCKER = "could not select device driver"
MOST_NAMES = 3
ENDS = (
    f"This finding ends when the workload starts, or {RECENT_SECONDS // 60} minutes after its last failure."
)
_UNKNOWN_HANDLER = re.compile(r'(?:no runtime for "|runtime handler |runtime name: )(nvidia[\w-]*)')
_LACKS_DRIVER_FILES = {NO_DRIVER_FILES, "running-container-without-gpu"}

_rules = cache(index.rules)


@dataclass(frozen=True)
class Failing:
    """A failure that nothing has made good since."""

    failure: Failure
    engine: Engine
    causes: tuple[str, ...]  # The rules that have its error among their symptoms, likeliest first.

    @property
    def name(self) -> str:
        return self.failure.name or "a container"

    @property
    def is_explained(self) -> bool:
        """Whether its error points at the host's GPU set-up, and not only its request for a GPU."""
        return self.failure.is_about_gpus or bool(self.causes)

    @property
    def unknown_handler(self) -> str:
        """The handler that it named, if the engine did not have it."""
        found = _UNKNOWN_HANDLER.search(self.failure.error)
        return found[1] if found else ""

    @property
    def lacks_driver_files(self) -> bool:
        is_such_an_error = (
            not _LACKS_DRIVER_FILES.isdisjoint(self.causes) and IMAGE_TOO_NEW not in self.causes
        )
        return is_such_an_error and not self.failure.has_driver_files


def vocabulary() -> str:
    """The words of every rule's symptoms and hints, which are all that the matcher needs of an error."""
    phrases = (phrase for one in _rules().values() for phrase in (*one.symptoms, *one.hints))
    return " ".join(sorted(set(re.findall(r"[a-z0-9]+", " ".join(phrases).lower()))))


@lru_cache(maxsize=256)
def _causes(error: str) -> tuple[str, ...]:
    return tuple(ranking.clear_causes(error, _rules()))


def current(host: HostState) -> list[Failing]:
    seen = host.snapshot.failures or Failures()
    found = [
        Failing(one, engine, _causes(one.error)) for one in seen.failures if (engine := _engine_of(host, one))
    ]
    of_gpus = (
        one for one in found if one.is_explained or (one.failure.asked_for_gpus and not one.failure.ran)
    )
    return [one for one in of_gpus if not _is_superseded(host, seen, one)]


def names(failing: list[Failing]) -> str:
    all_names = list(dict.fromkeys(one.name for one in failing))
    more = len(all_names) - MOST_NAMES
    return ", ".join(all_names[:MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def ran_under_runc(host: HostState, one: Failing) -> bool:
    """Whether it is a pod that lacked the driver's files and may have run under a default of plain runc."""
    live, installer = one.engine.live, host.operator.installer
    if live is None or runs_toolkit_by_default(live) or one.name.startswith("docker/"):
        return False
    if installer and installer.needs_no_handler(one.engine):
        return False
    return one.lacks_driver_files and not one.failure.handler and one.failure.asked_for_gpus is not False


def _engine_of(host: HostState, failure: Failure) -> Engine | None:
    if failure.engine:
        return next((one for one in host.engines if one.has_daemon and one.address == failure.engine), None)
    with_daemons = (one for one in host.engines if one.has_daemon)
    return min(with_daemons, key=lambda one: isinstance(one, Docker), default=None)


def _is_superseded(host: HostState, seen: Failures, one: Failing) -> bool:
    """Only by what bears on its cause: a restart gives no pod a handler that it does not name."""
    failure, engine = one.failure, one.engine
    if one.unknown_handler:
        return engine.live is not None and one.unknown_handler in engine.live.handlers
    restarted = (engine.unit.started if engine.unit else None) or 0
    if NO_GPU_DRIVER_IN_DOCKER in failure.error:
        return restarted > failure.time
    is_gone = failure.asked_for_gpus is None
    with_gpus = (other for other in engine.workloads if other.toolkit and other.has_gpu_devices)
    if is_gone and any((other.started or 0) > failure.time for other in with_gpus):
        return True
    if ran_under_runc(host, one):
        # One that is gone may have named nvidia after all, and met a fault of the handler or the toolkit.
        by_hand = (host.snapshot.change_times.get(path) or 0 for path in engine.config_inputs)
        return is_gone and max(seen.toolkit_changed, seen.handler_changed, *by_hand) > failure.time
    if one.causes[:1] == (IMAGE_TOO_NEW,):
        return seen.driver_changed > failure.time
    return max(restarted, seen.toolkit_changed, seen.driver_changed, seen.applied) > failure.time
