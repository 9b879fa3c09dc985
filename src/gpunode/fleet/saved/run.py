"""A run under `gpu_plan`: each host gets the saved settings, and a job that keeps to the saved plan."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import PrivateAttr

from gpunode.errors import GpunodeError, RefusalError
from gpunode.fleet.apply_job import ApplyJob
from gpunode.fleet.job import Job
from gpunode.fleet.saved import document
from gpunode.fleet.saved.document import SavedHost
from gpunode.fleet.saved.review import IS_DONE, Review
from gpunode.fleet.saved.settings import restored
from gpunode.model.settings import Settings
from gpunode.report.wording import counted, host_list

MOST_HOSTS = 6

# Each run reads a file once, so that all its hosts get the same plan.
_readers: WeakKeyDictionary[object, Callable[[str], dict[str, SavedHost]]] = WeakKeyDictionary()


class _SavedSettings(Settings):
    """A host's settings from a saved plan. They carry that plan to wherever the host is planned."""

    _hosts: dict[str, SavedHost] = PrivateAttr()


def settings_for(
    run: object, name: str, now: Settings, data: Mapping[str, Any], explicit: Mapping[str, Any]
) -> Settings:
    """Return the settings that the plan `now.plan` has for a host. `run` is any object of this run's own."""
    hosts = _readers.setdefault(run, cache(document.read))(str(now.plan))
    saved = hosts.get(name)
    chosen = restored(saved, now, data, explicit) if saved and not saved.unread else now
    settings = _SavedSettings.model_construct(**dict(chosen))
    settings._hosts = hosts
    return settings


def _hosts_of(settings: Settings) -> dict[str, SavedHost]:
    assert isinstance(settings, _SavedSettings), "settings with a plan come from `settings_for`"
    return settings._hosts


def review_of(name: str, settings: Settings) -> Review:
    return Review(_hosts_of(settings).get(name))


def check_hosts(settings: Mapping[str, Settings]) -> Iterator[str]:
    """Yield a sentence on the hosts that the run leaves out. Raise `GpunodeError` if it has none of them."""
    users: dict[str, list[str]] = defaultdict(list)
    for name, own in settings.items():
        if own.plan:
            users[own.plan].append(name)
    for path, names in users.items():
        hosts = _hosts_of(settings[names[0]])
        if hosts.keys().isdisjoint(names):
            raise GpunodeError(
                f"{path} is a plan for {host_list(list(hosts), MOST_HOSTS) or 'no host'}, "
                f"and not for {host_list(names, MOST_HOSTS)}."
            )
        if rest := [name for name, saved in hosts.items() if saved.actions and name not in settings]:
            yield (
                f"This run leaves out {counted(len(rest), 'host')} that the saved plan would change: "
                f"{host_list(rest, MOST_HOSTS)}."
            )


def kept_to(review: Review, job: Job) -> Job:
    """Return the job if it is the one that was saved. Otherwise return one that only says why not."""
    plan = job.seen
    assert plan, "only a bootstrap plans without Python"
    if review.is_done(job.report, plan):
        job.report.message = "\n".join(filter(None, [IS_DONE, job.report.message]))
        return job
    try:
        review.require_same(job.report, plan)
    except RefusalError as error:
        refused = ApplyJob(job.session, plan)
        refused.refuse(str(error))
        return refused
    return job
