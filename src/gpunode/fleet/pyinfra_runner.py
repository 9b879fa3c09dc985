"""A rollout inside a plain `pyinfra` run.

pyinfra's own batches never stop early, and which hosts have changes is known only once all are planned. So
hosts enlist when their turn comes, and the first to need its result changes all that have enlisted.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from weakref import WeakKeyDictionary

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group
from pyinfra import logger
from pyinfra.api import Host, State

from gpunode.fleet.connect import arguments_of, has_any_of, open_session
from gpunode.fleet.control_plane import Reader
from gpunode.fleet.job import Job
from gpunode.fleet.rollout import Rollout
from gpunode.formats.terminal import printable
from gpunode.model.settings import Settings
from gpunode.report import progress

KUBERNETES_DIRECTORIES = (
    "/etc/kubernetes",
    "/etc/rancher",
    "/var/lib/rancher",
    "/var/lib/etcd",
    "/etc/k0s",
    "/var/lib/k0s",
    "/var/snap/microk8s",
)
SUDO_KEYS = ("_sudo", "_sudo_password")


def _all_at_once(do: Callable[[Job], None], jobs: Sequence[Job]) -> None:
    """Not in pyinfra's pool, which may be full of hosts that wait for this."""
    group = Group()
    try:
        group.map(do, jobs)
    finally:
        group.kill()  # Waits, so that a drain can lift its cordon.


@contextlib.contextmanager
def meanwhile(tick: Callable[[], None], first: float, every: float) -> Iterator[None]:
    def repeat() -> None:
        while True:
            tick()
            gevent.sleep(every)

    ticker = gevent.spawn_later(first, repeat)
    try:
        yield
    finally:
        ticker.kill()


def address_of(host: Host) -> str:
    return str(host.data.get("ssh_hostname") or "")


def _reader_of(host: Host, from_deploy: dict[str, object]) -> Reader | None:
    """For a host that has not got to gpunode yet, or never will. Only a Kubernetes node is asked for root."""
    if not has_any_of(host, KUBERNETES_DIRECTORIES):
        return None
    added = {key: value for key, value in from_deploy.items() if key not in host.data.dict()}
    return open_session(host, Settings(), {**arguments_of(host), **added}).glance


class Waves:
    def __init__(self, state: State, from_deploy: dict[str, object]) -> None:
        hosts = [host for host in state.inventory if state.is_host_in_limit(host)]
        self.rollout = Rollout([host.name for host in hosts], _all_at_once, self._say, self._done)
        for host in hosts:
            find = partial(_reader_of, host, from_deploy)
            is_connected = host in state.activated_hosts
            self.rollout.control_plane.add(host.name, address_of(host), find if is_connected else None)
        self._enlisted: list[Job] = []
        self._listeners: dict[Job, Callable[[], None]] = {}
        self._lock = Semaphore()

    def enlist(self, job: Job, when_done: Callable[[], None]) -> None:
        if job not in self._listeners:
            self._listeners[job] = when_done
            self._enlisted.append(job)

    def see_through(self, job: Job) -> None:
        with self._lock:
            if job in self._enlisted:
                jobs, self._enlisted = self._enlisted, []
                with meanwhile(self._say_progress, progress.FIRST_SECONDS, progress.EVERY_SECONDS):
                    self.rollout.run(jobs)

    def _say(self, text: str) -> None:
        logger.info(printable(text))

    def _say_progress(self) -> None:
        self._say(self.rollout.counter.line())

    def _done(self, job: Job) -> None:
        self._listeners[job]()


_of_run: WeakKeyDictionary[State, Waves] = WeakKeyDictionary()


def waves_of(host: Host) -> Waves:
    if host.state not in _of_run:
        arguments, own = arguments_of(host), host.data.dict()
        from_deploy = {key: arguments[key] for key in SUDO_KEYS if arguments.get(key) and key not in own}
        _of_run[host.state] = Waves(host.state, from_deploy)
    return _of_run[host.state]
