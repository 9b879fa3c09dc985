"""The hosts of a run, each connected while it is worked on."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from pyinfra.api import Host
from pyinfra.api.exceptions import PyinfraError
from pyinfra.context import ctx_host

from gpunode.errors import HostError
from gpunode.fleet.connect import open_session
from gpunode.fleet.job import Job
from gpunode.fleet.on_demand import Logins, OnDemand
from gpunode.fleet.pool import Pool, Slot, SlowHostThreshold
from gpunode.fleet.pyinfra_runner import address_of, meanwhile
from gpunode.fleet.session import Session
from gpunode.model.settings import Settings
from gpunode.report.progress import ProgressCounter
from gpunode.report.render import meter

T = TypeVar("T")

HEAD_START_SECONDS = 5.0  # Of a wave's hosts over the next that find no place.


class Fleet:
    def __init__(self, settings: dict[Host, Settings], pool: Pool) -> None:
        self.settings, self._pool = settings, pool
        # A small fleet is spared the second login.
        stays_open = len(settings) <= pool.places
        logins = Logins()
        self._connections = {host.name: OnDemand(host, stays_open, logins) for host in settings}

    @property
    def names(self) -> list[str]:
        return list(self._connections)

    def each(self, job: Callable[[Session], T]) -> dict[str, T | HostError]:
        """The results are in inventory order."""
        counter, pace = ProgressCounter("reading", len(self._connections)), SlowHostThreshold()

        def run(connection: OnDemand, place: Slot) -> T | HostError:
            host = connection.host
            try:
                with ctx_host.use(host), counter.in_flight(host.name), connection.held():
                    place.keep_for(pace.seconds)
                    session = open_session(host, self.settings[host], connection=connection)
                    return pace.timed(partial(job, session))
            except (HostError, PyinfraError) as error:
                # Without its traceback, which holds all that was read.
                return type(error)(str(error)) if isinstance(error, HostError) else HostError(str(error))
            finally:
                counter.done += 1

        with self.showing(counter):
            return dict(zip(self.names, self._pool.map(run, list(self._connections.values())), strict=True))

    def run_all(self, do: Callable[[Job], None], jobs: Sequence[Job]) -> None:
        def run(job: Job, place: Slot) -> None:
            place.keep_for(HEAD_START_SECONDS)
            with self._connections[job.name].kept():
                do(job)

        self._pool.map(run, jobs)

    @contextlib.contextmanager
    def showing(self, counter: ProgressCounter) -> Iterator[None]:
        try:
            with meanwhile(meter.Meter(counter).tick, 0, meter.LIVE_EVERY_SECONDS):
                yield
        finally:
            meter.erase()

    def address(self, name: str) -> str:
        return address_of(self._connections[name].host)

    def close(self) -> None:
        self._pool.map(lambda one, _: one.close(), [one for one in self._connections.values() if one.is_open])
